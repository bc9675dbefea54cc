"""`check` warns of a pause or an approval that will not do what its author wants."""

import pytest

from runbrake.config.load import load

ASK = "rules: [{name: ask, tool: refund, approve: true}]"


def warnings(tmp_path, policy, more=""):
    path = tmp_path / "config.yaml"
    path.write_text(f"policies: [{{name: p, {policy}}}]\n{more}")
    return [str(warning) for warning in load(path).warnings]


@pytest.mark.parametrize(
    ("policy", "warning"),
    [
        ("on_limit: pause, limits: {cost: 20}", "a pause with no `output_tokens`"),
        ("on_limit: pause, limits: {tool_calls: 5}", "no effect without a limit on steps"),
        ("pause: {timeout: 5m}", "no effect without `on_limit: pause` or a rule with `approve`"),
        (f"pause: {{then: wrap_up}}, {ASK}", "`then` has no effect"),
        ("on_limit: pause, limits: {steps: 5}, pause: {then: wrap_up}, edit_history: false", "`then` has no effect"),
        ("rules: [{name: ask, tool: refund, approve: true, calls: 0}]", "asks nobody"),
    ],
)
def test_a_setting_that_cannot_work_is_warned_of(tmp_path, policy, warning):
    [found] = warnings(tmp_path, policy)

    assert warning in found


@pytest.mark.parametrize(
    ("policy", "more"),
    [
        ("on_limit: Pause, limits: {cost: 20, output_tokens: 8k}, pause: {timeout: 1h 30m, then: WRAP_UP}", ""),
        ("on_limit: pause, limits: {cost: 20}", "guardrails: [{name: g, limits: {output_tokens: 8k}}]"),
        ("on_limit: pause, limits: {steps: 20}", ""),
        (f"pause: {{timeout: 5m}}, {ASK}", ""),
        ("pause: {timeout: 5m}", f"guardrails: [{{name: g, {ASK}}}]"),
    ],
)
def test_one_that_works_is_not(tmp_path, policy, more):
    assert warnings(tmp_path, policy, more) == []
