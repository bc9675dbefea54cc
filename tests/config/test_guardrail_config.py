"""What `check` and `explain` say of guardrails."""

from pathlib import Path

import pytest

from runbrake.config.describe import json_schema
from runbrake.config.load import ConfigError, load

PLATFORM = """\
guardrails:
  - name: platform
    limits: {cost: 20, duration: 2h}
    models: ["gpt-5*"]
    rules:
      - {name: mail, tool: "send_*", calls: 5}
  - {name: free, match: {headers: {X-Tier: free}}, scope: turn, limits: {steps: 10}}
  - {name: trial, mode: shadow, limits: {cost: 1}}
  - {name: interns, match: {labels: {team: interns}}, limits: {steps: 1}}
budgets:
  day:
    cost: 200
    per: day
    by: [label.team]
    overrides: [{match: {labels: {team: research}}, cost: 500}]
  others: {cost: 1, per: day, match: {labels: {team: other}}}
policies:
  - name: base
    match: {labels: {team: "*"}}
    limits: {steps: 60, cost: 5}
    tools: {search: {calls: 3, price: 0.01}}
    rules: [{name: writes, tool: "create_*", calls: 10}]
"""


@pytest.fixture
def said(tmp_path, monkeypatch):
    """The mistakes of the two configs, or else their warnings."""
    monkeypatch.chdir(tmp_path)

    def said(platform=PLATFORM, team="policies: []"):
        Path("p.yaml").write_text(platform)
        Path("t.yaml").write_text(team)
        try:
            return list(map(str, load(Path("p.yaml"), team=Path("t.yaml")).warnings))
        except ConfigError as error:
            return str(error).splitlines()

    return said


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("limit: {cost: 1}", "unknown key 'limit'; did you mean 'limits'?"),
        ("limits: {steps: many}", "steps: 'many' is not a whole number"),
        ("mode: dry", "mode: must be 'enforce' or 'shadow'"),
        ("scope: run", "scope: must be 'conversation' or 'turn'"),
        ("match: {label: {a: b}}", "unknown key 'label'; did you mean 'labels'?"),
        ("models: {a: b}", "models: expected a list"),
        ("rules: [{name: a}]", "the key 'tool' is required here"),
        (
            "rules: [{name: a, tool: b}]",
            "warning: the rule 'a' has no effect: give it calls, cost, price, approve or finishes",
        ),
    ],
)
def test_a_mistake_in_a_guardrail_has_its_line(said, setting, message):
    assert said(f"policies: [{{name: p}}]\nguardrails:\n  - name: g\n    {setting}") == [f"p.yaml:4: {message}"]


@pytest.mark.parametrize(
    ("guardrails", "message"),
    [
        ("{limits: {cost: 1}}", "3: the key 'name' is required here"),
        ("{name: g}", "3: warning: the guardrail 'g' has no limits, models or rules"),
        ("{name: g, models: [a]}\n  - {name: g}", "4: a guardrail named 'g' is already defined at p.yaml:3"),
    ],
)
def test_a_guardrail_needs_a_name_of_its_own_and_something_to_do(said, guardrails, message):
    assert said(f"policies: [{{name: p}}]\nguardrails:\n  - {guardrails}") == [f"p.yaml:{message}"]


def test_a_team_has_no_guardrails_of_its_own(said):
    [mistake] = said(team="policies: []\nguardrails: [{name: platform}]")
    assert mistake.startswith("t.yaml:2: 'guardrails' is the platform's to set")


def test_the_editors_schema_has_them_without_a_default_for_refusals():
    keys = json_schema()["properties"]["guardrails"]
    [listed] = [each for each in keys.get("anyOf", [keys]) if each["type"] == "array"]
    keys = listed["items"]["properties"]
    assert list(keys) == ["name", "match", "mode", "scope", "limits", "models", "rules"]
    assert "default" not in keys["limits"]["properties"]["refusals"]


@pytest.mark.parametrize(
    ("setting", "warning"),
    [
        ("limits: {cost: 99999}", "cost: 99999 is above the 20 of the guardrail 'platform', which holds all the same"),
        ("limits: {duration: 3h}", "duration: 10800 s is above the 7200 s of the guardrail 'platform'"),
        ("tools: {send_email: {calls: 6}}", "calls: 6 is above the 5 of the guardrail 'platform'"),
        ("rules: [{name: mail, tool: send_*, calls: 9}]", "calls: 9 is above the 5 of the guardrail 'platform'"),
        ("models: [gpt-5, 'o*', o3]", "the guardrail 'platform' does not allow 'o3'"),
        ("critique: {model: o3}", "the guardrail 'platform' does not allow 'o3', so the critic fails"),
        ("limits: {cost: 20, steps: 99, refusals: 99}", None),
        ("tools: {'*': {calls: 99}}", None),
    ],
)
def test_a_setting_that_a_guardrail_overrules_is_warned_of_at_the_teams_line(said, setting, warning):
    found = said(team=f"policies:\n  - name: ours\n    match: {{headers: {{x-tier: free}}}}\n    {setting}")
    assert [line.startswith(f"t.yaml:4: warning: {warning}") for line in found] == ([True] if warning else [])


def test_explain_says_where_each_setting_came_from(said, runbrake):
    team = """\
policies:
  - name: ours
    match: {labels: {team: research}}
    extends: base
    limits: {cost: 50}
    tools: {search: {calls: 9}}
    announce: true
"""
    said(team=team)
    flags = ["--config", "p.yaml", "--team-config", "t.yaml"]

    explained = runbrake("explain", *flags, "--label", "team=research", "--header", "x-tier: free")

    assert [" ".join(line.split()) for line in explained.stdout.splitlines()] == [
        "matched:",
        "policy ours t.yaml:2",
        "extends base p.yaml:18",
        "guardrail platform p.yaml:2",
        "guardrail free p.yaml:7 (each turn)",
        "guardrail trial p.yaml:8 (shadow mode)",
        "limits:",
        "steps 10 guardrail free at p.yaml:7 (each turn)",
        "steps 60 policy base, inherited at p.yaml:20",
        "duration 2h guardrail platform at p.yaml:3",
        "cost 20 guardrail platform at p.yaml:3",
        "cost 50 policy ours at t.yaml:5 (a tighter one wins)",
        "cost 1 guardrail trial at p.yaml:8 (shadow mode)",
        "refusals 5 the default",
        "models:",
        'only ["gpt-5*"] guardrail platform at p.yaml:4',
        "tools:",
        "search {calls: 9} policy ours at t.yaml:6",
        "search {price: 0.01} policy base, inherited at p.yaml:21",
        "rules:",
        'mail {tool: ["send_*"], calls: 5} guardrail platform at p.yaml:6',
        'writes {tool: ["create_*"], calls: 10} policy base, inherited at p.yaml:22',
        "shared budgets:",
        "day {cost: 500, per: day, by: [label.team]} budget, with an override at p.yaml:15",
        "other settings:",
        "announce true policy ours at t.yaml:7",
    ]
    unmatched = runbrake("explain", *flags)
    assert (unmatched.returncode, "no policy matches" in unmatched.stderr) == (1, True)
