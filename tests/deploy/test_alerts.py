"""Each alert fires when it should, stays quiet when it should, and has its place in the manual."""

from pathlib import Path

import pytest
import yaml

from tests.support.prometheus import ALERTS, DOCS, alerts, promtool, run_rule_tests

pytestmark = pytest.mark.deploy


def cases():
    return yaml.safe_load(Path(__file__).with_name("alert_cases.yaml").read_text("utf-8"))


def checks_in(suite):
    return [check for test in suite["tests"] for check in test["alert_rule_test"]]


def test_the_rules_are_valid():
    promtool("check", "rules", "--lint-fatal", ALERTS)


def test_the_alerts_fire_as_the_cases_say(tmp_path):
    suite, rules = cases(), alerts()
    for check in checks_in(suite):
        for alert in check["exp_alerts"]:
            alert["exp_annotations"]["description"] = rules[check["alertname"]]["annotations"]["description"]

    run_rule_tests(suite | {"rule_files": [str(ALERTS)]}, tmp_path)


def test_each_alert_has_a_case_that_fires_and_one_that_does_not():
    covered = {(check["alertname"], bool(check["exp_alerts"])) for check in checks_in(cases())}

    assert covered == {(name, fires) for name in alerts() for fires in (True, False)}


def test_each_alert_is_in_the_manual():
    page = (DOCS / "alerts.md").read_text("utf-8")

    assert [name for name in alerts() if f"\n## {name}\n" not in page] == []
