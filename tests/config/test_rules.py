"""`rules` in a config: each mistake and warning at its line, `extends`, and the editor's schema."""

import subprocess
import sys

import pytest
import yaml
from jsonschema import Draft7Validator

from runbrake.config import describe
from runbrake.config.load import ConfigError, load

RULES = "policies:\n  - name: a\n    rules:\n      - {name: fine, tool: t, calls: 1}\n      - "


@pytest.fixture
def read(tmp_path):
    def read(source):
        (tmp_path / "c.yaml").write_text(source)
        return load(tmp_path / "c.yaml")

    return read


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("calls: 1", "the key 'tool' is required here"),
        ("tool: {a: b}", "tool: expected a list"),
        ("tool: t, calls: -1", "calls: '-1' is negative"),
        ("tool: t, cost: lots", "cost: 'lots' is not an amount of money"),
        ("tool: t, price: £1", "price: '£1' is not an amount in USD"),
        ("tool: t, message: [a]", "message: expected text"),
        ("tool: t, finishes: true", "finishes: must be 'completed', 'needs_input' or 'gave_up'"),
        ("tool: t, mode: off", "mode: must be 'enforce' or 'shadow'"),
        ("tool: t, approval: true", "unknown key 'approval'"),
        ("tool: t, when: rm*", "when: expected a mapping of names to values"),
        ("tool: t, when: {dry-run: true}", "dry-run: not a JMESPath expression"),
        ("tool: t, unless: {'lenght(a)': 1}", "lenght(a): JMESPath has no function 'lenght'; did you mean 'length'?"),
        ("tool: t, when: {a: }", "'a' has an empty value"),
        ("tool: t, when: {a: {}}", "a: set regex, over or under"),
        ("tool: t, when: {a: [x, y]}", "a: expected a glob, a number, a boolean or a mapping; for one of several"),
        ("tool: t, when: {a: {over: 1, regexp: x}}", "unknown key 'regexp'; did you mean 'regex'?"),
        ("tool: t, when: {a: {regex: '(?!x)'}}", "regex: not a regular expression in RE2's syntax"),
        ("tool: t, when: {a: {regex: '('}}", "regex: not a regular expression in RE2's syntax"),
        ('tool: t, when: {a: {regex: "\\ud800"}}', "regex: "),
        ("tool: t, when: {a: {over: .nan}}", "over: '.nan' is not a number"),
        ("tool: t, when: {a: {over: true}}", "over: 'true' is not a number"),
        ("tool: t, when: {a: {under: '1,5'}}", "under: '1,5' is ambiguous"),
    ],
)
def test_a_mistake_is_reported_at_its_line(read, keys, message, capfd):
    with pytest.raises(ConfigError) as raised:
        read(f"{RULES}{{name: r, {keys}}}")

    [mistake] = raised.value.mistakes
    assert (mistake.place.line, mistake.message[: len(message)]) == (5, message)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("rule", "message"),
    [("{tool: t}", "5: the key 'name' is required"), ("{name: fine, tool: u}", "5: name: two rules are named 'fine'")],
)
def test_a_rule_needs_a_name_of_its_own(read, rule, message):
    with pytest.raises(ConfigError, match=message):
        read(RULES + rule)


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ("tool: 'bash(git push*)', calls: 0", 'tool: bash, when: {command: "git push*"}, calls: 0}'),
        ("tool: mcp__docs__search, calls: 0", "without its mcp__SERVER__ prefix"),
        ("tool: [], calls: 0", "can never match, because it lists no tool"),
        ("tool: t, calls: 0, when: {a: {over: 100, under: 50}}", "no number is both over 100 and under 50"),
        ("tool: t, calls: 0, unless: {a: {over: 5, under: 5}}", "`unless` that can never fit"),
        ("tool: t, calls: 0, when: {a: x, b: y}, unless: {a: x}", "can never match"),
        ("tool: t, calls: 0, when: {a: {regex: x}}, unless: {a: {regex: x}}", "can never match"),
        ("tool: t, calls: 0, when: {a: {over: 9}}, unless: {a: {over: 5}}", "can never match"),
        ("tool: t, when: {a: x}, message: No.", "has no effect: give it calls, cost, price, approve or finishes"),
        ("tool: t, finishes: completed, mode: shadow", "`finishes` ends nothing"),
        ("tool: t, finishes: completed, calls: 1", "no count refuses a call that finishes"),
        ("tool: t, price: 1, message: No.", "it refuses nothing"),
        ("tool: t, cost: 1", "no price is set"),
    ],
)
def test_a_rule_that_cannot_work_is_warned_of(read, keys, warning):
    [found] = read(f"{RULES}{{name: r, {keys}}}").warnings

    assert found.place.line == 5
    assert warning in found.message


@pytest.mark.parametrize(
    "keys",
    [
        "calls: 0, when: {a: {over: 5}}, unless: {a: {over: 9}}",
        "calls: 0, when: {a: x}, unless: {a: x, b: y}",
        "calls: 0, when: {a: x}, unless: {a: y}",
        "cost: 1, price: 0.1",
    ],
)
def test_a_rule_that_can_work_is_not(read, keys):
    assert read(f"{RULES}{{name: r, tool: t, {keys}}}").warnings == []


@pytest.mark.parametrize(
    ("guardrail", "policy", "warnings"),
    [
        ("calls: 1", "tools: {t: {cost: 1}}, rules: [{name: r, tool: t, price: 0.1}]", 0),
        ("price: 0.1", "tools: {t: {cost: 1}}, rules: [{name: r, tool: t, cost: 1}]", 0),
        ("cost: 1", "rules: [{name: r, tool: t, price: 0.1}]", 0),
        ("price: 0.1", "tools: {other: {cost: 1}}", 1),
        ("cost: 1", "rules: [{name: r, tool: t, cost: 1}]", 2),
    ],
)
def test_a_cost_is_warned_of_only_if_nothing_prices_the_call(read, guardrail, policy, warnings):
    guardrails = f"guardrails: [{{name: g, rules: [{{name: r, tool: t, {guardrail}}}]}}]"

    assert len(read(f"{guardrails}\npolicies: [{{name: a, {policy}}}]").warnings) == warnings


def test_warn_at_needs_some_limit(read):
    policies = "policies:\n  - name: a\n    limits: {warn_at: 80%}\n"

    [found] = read(policies).warnings

    assert (found.place.line, "`warn_at` has no effect" in found.message) == (3, True)
    assert read(policies + "guardrails: [{name: g, limits: {cost: 1}}]").warnings == []


def test_the_rule_that_is_shown_for_a_name_with_arguments_loads(read):
    [found] = read('policies: [{name: a, tools: {"Bash(git push:*)": {calls: 2}}}]').warnings

    loaded = read(RULES + found.message.partition("write ")[2])

    rule = loaded.config.policies[0].rules[1]
    assert (rule.tool, rule.when["command"].written, rule.calls, loaded.warnings) == (("Bash",), "git push*", 2, [])


def test_extends_merges_rules_by_name(read):
    config = read("""
policies:
  - {name: grandchild, extends: child, match: {labels: {a: b}}, rules: []}
  - name: child
    extends: base
    rules: [{name: writes, calls: 20}, {name: own, tool: x, calls: 1}]
  - name: base
    rules: [{name: ban, tool: rm, calls: 0}, {name: writes, tool: [a, b], when: {n: 1}, calls: 10}]
""").config

    grandchild, child, base = config.policies
    assert [(rule.name, rule.tool, list(rule.when), rule.calls) for rule in child.rules] == [
        ("writes", ("a", "b"), ["n"], 20),
        ("own", ("x",), [], 1),
        ("ban", ("rm",), [], 0),
    ]
    assert (grandchild.rules, base.rules[1].calls) == (child.rules, 10)


def test_the_editor_s_schema_knows_rules():
    validator = Draft7Validator(describe.json_schema())

    def is_valid(keys):
        return validator.is_valid(yaml.safe_load(f"{RULES}{{name: r, {keys}}}"))

    assert is_valid("tool: [a], when: {a: x, b: 1, c: true, d: {over: -1}}, unless: {e: {regex: x}}, finishes: gave_up")
    assert is_valid("calls: 3"), "a rule that overrides an inherited one need not repeat its tool"
    assert not any(map(is_valid, ["tool: a, when: {a: {above: 1}}", "tool: a, when: {a: [1]}", "tool: a, call: 1"]))


def test_only_a_config_with_a_regex_loads_the_library(tmp_path):
    (tmp_path / "c.yaml").write_text(RULES + "{name: r, tool: t, when: {a: 'x*'}, calls: 0}")
    script = (
        "import sys, pathlib, runbrake.cli.serve; from runbrake.config.load import load;"
        "load(pathlib.Path('c.yaml')).config.policies[0].rulebook; sys.exit('re2' in sys.modules)"
    )

    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0
