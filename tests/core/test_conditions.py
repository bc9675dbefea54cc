"""Which calls an entry of `rules` matches. Each rule goes through the real loader, so it is read as YAML is."""

import json

import pytest

from runbrake.config.load import load
from runbrake.config.policy import Policy
from runbrake.core.rules import arguments, matching
from runbrake.core.types import Call
from runbrake.history.text_actions import Actions

YES, NO, IN_DOUBT = "matches", "does not match", "meets the limits, and does not finish"


@pytest.fixture
def verdict(tmp_path):
    def verdict(conditions, call):
        path = tmp_path / "c.yaml"
        path.write_text(f"policies: [{{name: p, rules: [{{name: r, tool: t, finishes: completed, {conditions}}}]}}]")
        [policy] = load(path).config.policies
        if not isinstance(call, Call):
            call = Call("", "t", call if isinstance(call, str) else json.dumps(call))
        matched = matching.match(policy, call)
        assert matching.ending(policy, call) == matched.finishes
        if not matched.rules:
            return NO
        return YES if matched.finishes else IN_DOUBT

    return verdict


@pytest.mark.parametrize(
    ("condition", "fits", "does_not", "in_doubt"),
    [
        ("'rm *'", ["rm -rf /", "rm a\nb"], ["RM a", " rm a", 5], []),
        ("'*push*'", ["cd x\ngit push\nls", {"git": "push"}, "\ud83d push"], ["pull"], []),
        ("'12*'", [123, "12a"], [21], []),
        ("'*'", ["", 0, False, {}], [None, [], [None], [[]]], []),
        ("{regex: 'push.* -f'}", ["git push x -f", "\ud83d\ngit push \udc00 -f"], ["push\n -f"], []),
        ("{regex: '^DONE$'}", ["DONE"], ["DONE\n", "x\nDONE", "DONE\0"], []),
        ("{regex: '(?i)^é.$'}", ["É😀"], ["é"], []),
        ("100", [100, 100.0, "100", " 1e2 "], [101, "100x", True, "sNaN"], []),
        ('"100"', [100, "100"], [10], []),
        ("1e3", [1000, "1,000"], [1], []),
        ('"1,000"', [1000, "1000"], [1], []),
        ("0.1", [0.1, "0.10"], [0.11], []),
        ("1", [1], [True], []),
        ("0", [0], [False, None, ""], []),
        ("true", [True, "true", "True"], [1, "1", False, "yes"], []),
        ("False", [False, "false"], [0, None, True, ""], []),
        ("on", [True, "on"], [False, 1, "true"], []),
        ("NO", [False, "NO"], ["no", "false", 0], []),
        ("nan", ["nan"], [1], []),
        (
            "{over: 100}",
            [100.5, "101", "1,000", "1e3", "+101", float("inf"), 10**400, [1, 500], [[500]]],
            [100, "100", -500, True, "lots", "", None, [], [1, 2]],
            [float("nan"), "NaN", "$500", "1,5", "0x1F4", "1e9999999999999999999999", {"value": 500}, [1, "$5"]],
        ),
        ("{over: 1,000}", [1001], [2], []),
        ("{over: -5, under: 1e1}", [-4, 9], [-5, 10, [-9, 99]], []),
        ("{regex: '^5', under: 100}", [50], [500, 40], []),
    ],
)
def test_what_fits_a_condition(verdict, condition, fits, does_not, in_doubt):
    found = [verdict(f"when: {{v: {condition}}}", {"v": value}) for value in (*fits, *does_not, *in_doubt)]

    assert found == [YES] * len(fits) + [NO] * len(does_not) + [IN_DOUBT] * len(in_doubt)


@pytest.mark.parametrize(
    ("conditions", "given", "expected"),
    [
        ("when: {a: 1, b: 2}", {"a": 1, "b": 2}, YES),
        ("when: {a: 1, b: 2}", {"a": 1}, NO),
        ("when: {a: {over: 1}, b: 2}", {"a": "$5", "b": 3}, NO),
        ("when: {on: on, Path: x}", {"on": True, "Path": "x"}, YES),
        ("when: {a.b: x}", {"a": {"b": "x"}}, YES),
        ("when: {a.b: x}", {"a": "x"}, NO),
        ("when: {'items[].price': {over: 5}}", {"items": [{"price": 1}, {"price": 9}]}, YES),
        ("when: {'@': {regex: secret}}", {"a": [{"b": "a secret"}]}, YES),
        ("unless: {'to[]': '*@a.b'}", {"to": ["x@a.b", "y@a.b"]}, NO),
        ("unless: {'to[]': '*@a.b'}", {"to": ["x@a.b", "y@c.d"]}, YES),
        ("unless: {'to[]': '*@a.b'}", {"to": []}, YES),
        ("unless: {'to[]': '*@a.b'}", {"to": "x@c.d"}, YES),
        ("unless: {'to[]': '*@a.b'}", {"to": "x@a.b"}, IN_DOUBT),
        ("when: {'to[]': '*@a.b'}", {"to": "x@a.b"}, IN_DOUBT),
        ("when: {'to[]': '*@a.b'}", {"to": "x@c.d"}, NO),
        ("when: {'to[]': '*'}", {"to": []}, NO),
        ("unless: {to: '*@a.b'}", {}, YES),
        ("unless: {to: '*'}", {"to": ["x", None]}, YES),
        ("unless: {a: 1, b: 2}", {"a": 1, "b": 3}, YES),
        ("unless: {a: {under: 5}}", {"a": "1,5"}, IN_DOUBT),
        ("when: {a: 1}, unless: {b: 2}", {"a": 1, "b": 2}, NO),
        ("when: {a: {over: 1}}, unless: {b: 2}", {"a": "$5", "b": 2}, NO),
        ("when: {'length(a)': 1}", {"a": 5}, IN_DOUBT),
        ("unless: {'length(a)': 1}", {"a": 5}, IN_DOUBT),
        ("when: {'a > `1`': true}", {"a": "5"}, IN_DOUBT),
        ("when: {'ceil(a)': 1}", {"a": float("inf")}, IN_DOUBT),
        ("when: {a: x}", "", NO),
        ("when: {a: x}", '{"a": "y"', IN_DOUBT),
        ("when: {a: x}", '["y"]', IN_DOUBT),
        ("when: {a: x}", '{"a": "x", "a": "y"}', IN_DOUBT),
        ("when: {a: x}", '{"a": "y", "a": "y"}', NO),
        ("mode: enforce", "not JSON", IN_DOUBT),
    ],
)
def test_how_entries_combine_and_what_cannot_be_read(verdict, conditions, given, expected):
    assert verdict(conditions, given) == expected


def test_patterns_that_backtracking_could_never_finish_read_a_long_value_to_its_end(verdict):
    long = "a" * 500_000

    assert verdict("when: {v: {regex: '(a+)+b$'}}", {"v": f"{long}!"}) == NO
    assert verdict("when: {v: '*a*a*a*a*a*b'}", {"v": long}) == NO
    assert verdict("when: {v: '*a*a*a*a*a*b'}", {"v": f"{long}b"}) == YES


def test_what_is_past_a_bound_meets_the_rule_and_leaves_other_arguments_readable(verdict):
    huge = {"text": "a" * (arguments.MAX_CHARACTERS + 1), "list": [0] * (arguments.MAX_PARTS + 1), "path": "x"}
    text = json.dumps(huge)

    assert verdict("when: {text: '*b'}", text) == IN_DOUBT
    assert verdict("unless: {list: 0}", text) == IN_DOUBT
    assert verdict("when: {'list[0]': 1}", text) == IN_DOUBT
    assert verdict("when: {path: y}", text) == NO
    assert verdict("when: {a: x}", '{"a":' * 100_000 + "1" + "}" * 100_000) == IN_DOUBT


@pytest.mark.parametrize(
    ("expression", "value", "tried"),
    [("v", "a" * 600_000, 55), ("v", ["a"] * 5000, 52), ("v[0]", ["a"] * 50_000, 5)],
    ids=["characters", "items", "jmespath"],
)
def test_all_the_conditions_on_one_call_share_a_bound(expression, value, tried):
    # No two expressions are spelt alike, so JMESPath runs for each.
    spaces = 1 if "[" in expression else 0
    rules = [
        {"name": f"r{n}", "tool": ["t"], "when": {expression + " " * n * spaces: "b"}, "calls": 0} for n in range(60)
    ]

    matched = matching.match(Policy(name="p", rules=rules), Call("", "t", json.dumps({"v": value})))

    assert [bound.rule.name for bound in matched.in_doubt] == [f"r{n}" for n in range(tried, 60)]


@pytest.mark.parametrize(
    ("actions", "reply", "expected"),
    [
        ("react", "Action: t\nAction Input: rm x", YES),
        ("react", 'Action: t\nAction Input: "rm x"', YES),
        ("react", "Action: t\nAction Input: ls", NO),
        ("react", "Action 1: t[rm x]", YES),
        ("react", 'Action: t\nAction Input: {"command": "rm x"}', YES),
        ("react", 'Action: t\nAction Input: {"command": "ls", "note": "rm x"}', NO),
        ("react", "Action: t\nAction Input: {'command': 'rm x'}", IN_DOUBT),
        ("react", 'Action: t\nAction Input: ```json\n{"command": "rm x"}\n```', IN_DOUBT),
        ("json", '{"action": "t", "action_input": "rm x"}', YES),
        ("json", '{"action": "t", "action_input": {"command": "rm x"}}', YES),
        ("json", '{"action": "t", "command": "rm x"}', YES),
        ({"pattern": "(?s)```(?P<tool>t)\n(?P<args>.*?)```"}, "```t\nrm x\n```", YES),
    ],
)
def test_the_arguments_of_an_action_in_text(verdict, actions, reply, expected):
    [call] = Actions(Policy(name="p", text_actions=actions).text_actions).calls(reply)

    assert verdict("when: {command: {regex: '^rm x$'}}", call) == expected
