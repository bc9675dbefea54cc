"""`runbrake test`."""

import re
from argparse import Namespace
from pathlib import Path

import pytest

from runbrake.cli import test as command

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/scenarios.md").read_text("utf-8")
ONE_SEARCH = "policies: [{name: p, tools: {search: {calls: 1}}}]\n"
PASSES = "scenarios: [{name: a, policy: p}]\n"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Writes the files, and returns the exit status and all that was printed."""
    monkeypatch.chdir(tmp_path)

    def run(path, files=None):
        for name, text in (files or {}).items():
            Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
        status = command.run(Namespace(path=Path(path), team_config=None))
        return status, "".join(capsys.readouterr())

    return run


def test_each_example_policy_has_scenarios_that_pass(runbrake):
    done = runbrake("test", ROOT / "policies")

    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert 2 * done.stdout.count(", against ") == len(list((ROOT / "policies").glob("*.yaml")))


def test_the_manual_s_example_passes_and_fails_as_shown(run):
    files = {name: text for text, name in re.findall(r"```ya?ml\n(# (\S+)\n.*?)```", PAGE, re.DOTALL)}
    assert run("support.yaml", files)[0] == 0

    wrong = files["support.test.yaml"].replace(", expect: stopped time_limit}", "}\n    outcome: completed")
    status, printed = run("support.yaml", {"support.test.yaml": wrong})

    assert status == 1
    assert re.findall(r"```text\n(.*?)```", PAGE, re.DOTALL)[0] in printed


@pytest.mark.parametrize(
    ("policy", "steps", "outcome"),
    [
        (
            "scope: turn, limits: {steps: 1}",
            "{call: a}, {call: b, expect: stopped step_limit}, {call: c, expect: stopped}, {user: Go on}, {answer: Hi}",
            "completed",
        ),
        ("mode: shadow, limits: {steps: 1}", "{call: a}, {call: a, expect: stopped}", "step_limit"),
        (
            "limits: {tokens: 1k}",
            "{call: a, tokens: {input: 400}}, {answer: Hi, tokens: {input: 500, output: 101}, expect: stopped}",
            "token_limit",
        ),
        ("limits: {cost: 1}", "{answer: Hi, model: homemade, expect: refused unpriced_model}", "abandoned"),
        ("match: {headers: {X-Team: b}}", "{answer: Hi, expect: refused no_policy}", "abandoned"),
        ("match: {headers: {x-team: a}}, finish_tools: {quit: gave_up}", "{call: quit}", "gave_up"),
        (
            "loops: {identical: {stop_at: 2}}",
            "{calls: [{call: a, arguments: {x: 1, y: 2}}, {call: a, arguments: {y: 2, x: 1}}], expect: stopped}",
            "repeated_call",
        ),
        (
            "tools: {a: {calls: 2}}",
            "{call: a}, {endpoint: a}, {endpoint: a}, {endpoint: a, expect: refused budget_exceeded}",
            "abandoned",
        ),
        (
            "limits: {retries: 1}",
            "{endpoint: a, error: x, repeat: 2}, {endpoint: a, expect: refused tool_failed}, {endpoint: a, wait: 1m}",
            "abandoned",
        ),
        (
            "text_actions: react, tools: {Search: {calls: 1}}",
            "{answer: 'Action: Search[a]', result: b}, {answer: 'Action: Search[c]', expect: refused}",
            "abandoned",
        ),
        ("critique: {revisions: 0, on_fail: deliver}", "{answer: Hi, critic: fail}", "critique_failed"),
        (
            "loops: {no_progress: strict}",
            "{call: a, result: '', repeat: 3}, {call: a, result: [], expect: notice no_progress}",
            "abandoned",
        ),
        (
            "loops: {no_progress: strict}",
            ", ".join([*["{answer: Hi}, {user: Again}"] * 3, "{answer: Hi, expect: notice no_progress}"]),
            "completed",
        ),
    ],
)
def test_each_kind_of_rule_can_be_tried(run, policy, steps, outcome):
    scenarios = f"scenarios: [{{name: a, headers: {{X-Team: a}}, steps: [{steps}], outcome: {outcome}}}]"

    status, printed = run("c.yaml", {"c.yaml": f"policies: [{{name: p, {policy}}}]", "c.test.yaml": scenarios})

    assert status == 0, printed


ASKS = "rules: [{name: r, tool: pay, approve: true}]"
PAUSES = "on_limit: pause, limits: {steps: 1, output_tokens: 9}"


@pytest.mark.parametrize(
    ("policy", "steps", "outcome"),
    [
        (PAUSES, "{call: a}, {call: b, expect: paused step_limit}, {wait: 24m, expect: paused}", "paused"),
        (PAUSES, "{call: a}, {answer: Hi, expect: paused}, {grant: {steps: 1}}", "completed"),
        (f"mode: shadow, {PAUSES}", "{call: a}, {answer: Hi, expect: paused}, {grant: {steps: 1}}", "completed"),
        (PAUSES, "{call: a}, {call: b, expect: paused}, {deny: Enough, expect: stopped step_limit}", "step_limit"),
        (PAUSES, "{call: a}, {call: b, expect: paused}, {call: c, wait: 1h, expect: stopped}", "step_limit"),
        (
            "limits: {steps: 1, tokens: 9}",
            "{call: a}, {call: b, expect: stopped}, {grant: {tokens: 1}, expect: stopped}, {grant: {steps: 1}}, "
            "{answer: Hi}",
            "completed",
        ),
        (
            "on_limit: pause, limits: {cost: 1, output_tokens: 9}, tools: {a: {price: 3}}",
            "{call: a, expect: paused cost_limit}, {grant: {cost: 1}, expect: paused}, {grant: {cost: $1.50}}, "
            "{endpoint: a}, {endpoint: a, expect: paused}, {deny: true}",
            "cost_limit",
        ),
        (
            f"limits: {{duration: 1m}}, {ASKS}",
            "{call: pay, expect: paused approval}, {approve: true, wait: 20m}, {endpoint: pay}, "
            "{endpoint: pay, expect: paused}, {wait: 25m, expect: refused denied}, {answer: Hi}",
            "completed",
        ),
        (
            f"limits: {{refusals: 1}}, {ASKS}",
            "{calls: [{call: pay}, {call: pay, arguments: {n: 2}}], expect: paused}, {deny: yes, expect: paused}, "
            "{approve: yes, expect: refused denied}, {call: pay, expect: paused}, {deny: No, expect: stopped}",
            "refusal_limit",
        ),
        (ASKS, "{call: pay, expect: paused}, {wait: 1h}, {answer: Hi}", "completed"),
    ],
)
def test_a_scenario_can_wait_for_a_person(run, policy, steps, outcome):
    config = f"unknown_model_price: {{input: 0, output: 0}}\npolicies: [{{name: p, {policy}}}]"
    scenarios = f"scenarios: [{{name: a, steps: [{steps}], outcome: {outcome}}}]"

    status, printed = run("c.yaml", {"c.yaml": config, "c.test.yaml": scenarios})

    assert status == 0, printed


def test_a_guardrail_s_clock_runs_on_while_a_call_waits(run):
    config = f"guardrails: [{{name: g, limits: {{duration: 2m}}}}]\npolicies: [{{name: p, {ASKS}}}]"
    scenarios = "scenarios: [{name: a, steps: [{call: pay, expect: paused}, {wait: 3m, expect: stopped time_limit}]}]"

    status, printed = run("c.yaml", {"c.yaml": config, "c.test.yaml": scenarios})

    assert status == 0, printed


@pytest.mark.parametrize(
    ("steps", "status", "says"),
    [
        ("{call: pay}", 1, "expected granted, got paused approval: the rule 'r' asks a person to approve it"),
        ("{call: a}, {approve: true}", 1, "a person cannot do this here: nothing in this trajectory waits"),
        ("{grant: {steps: 1}}, {call: a}", 1, "the run has not begun"),
        ("{call: a}, {grant: {cost: 1}}", 1, "sets no `cost`"),
        ("{call: a}, {call: a, expect: paused}, {approve: true}", 1, "use `grant`"),
        ("{call: pay, expect: paused}, {answer: Hi}", 1, "cannot go on, since its last request is paused approval"),
        ("{call: pay, expect: paused}, {approve: true, wait: 1h}", 1, "its time ran out"),
        ("{call: pay, expect: paused}, {deny: Too much, expect: granted}", 1, "with this note: Too much"),
        ("{call: a}, {wait: 1m, expect: paused}", 1, "a request that waits, and none does"),
        ("{call: a}, {approve: false}", 2, "to refuse the call, write `deny`"),
        ("{call: a}, {deny: false}", 2, "expected `true` or a note"),
        ("{call: a}, {grant: {}}", 2, "a grant adds to at least one"),
        ("{call: a}, {grant: 2}", 2, "expected a mapping"),
        ("{call: a}, {grant: {step: 2}}", 2, "did you mean 'steps'?"),
        ("{call: a, expect: paused no_progress}", 2, "not a code of `paused`"),
    ],
)
def test_a_step_that_makes_no_sense_is_explained(run, steps, status, says):
    scenarios = f"scenarios: [{{name: a, policy: p, steps: [{steps}]}}]"

    found, printed = run("c.yaml", {"c.yaml": f"policies: [{{name: p, {PAUSES}, {ASKS}}}]", "c.test.yaml": scenarios})

    assert (found, says in printed) == (status, True), printed


def test_a_run_s_own_spend_counts_towards_a_shared_budget(run):
    config = "budgets: {all: {cost: 10, per: hour, mode: shadow}}\npolicies: [{name: p, tools: {a: {price: 2}}}]"
    steps = "{call: a, repeat: 2}, {call: a, expect: refused budget_exceeded}, {call: a, wait: 1h}"
    scenarios = f"scenarios: [{{name: a, spent: {{all: $5}}, steps: [{steps}]}}]"

    assert run("c.yaml", {"c.yaml": config, "c.test.yaml": scenarios})[0] == 0


def test_a_scenario_tries_budgets_by_user_in_a_window_and_on_calls(run):
    config = """policies: [{name: p, tools: {dear: {price: 2}}}]
budgets:
  emails: {calls: 3, tool: "send_*", per: 10m, by: user, overrides: [{match: {labels: {team: x}}, calls: 4}]}
  dear: {cost: 5, tool: dear, per: day}
"""
    scenarios = """scenarios:
  - name: slides
    user: ann
    spent: {emails: 1}
    steps:
      - {call: send_email, wait: 5m}
      - {calls: [{call: send_sms}, {call: send_email, expect: refused budget_exceeded}, {call: search}]}
      - {endpoint: send_fax, wait: 5m 10s}
      - {endpoint: send_fax, expect: refused budget_exceeded}
  - {name: overridden, user: ann, labels: {team: x}, steps: [{call: send_sms, repeat: 4, expect: granted}]}
  - {name: nobody, steps: [{endpoint: search}, {call: search, expect: refused no_budget_value}]}
  - {name: cost, user: ann, steps: [{call: dear, repeat: 2}, {call: dear, expect: refused budget_exceeded}]}
"""

    status, printed = run("c.yaml", {"c.yaml": config, "c.test.yaml": scenarios})

    assert (status, printed.splitlines()[-1]) == (0, "4 passed, 0 failed"), printed


def test_a_failure_gives_its_line_what_was_expected_and_the_evidence(run):
    scenarios = """scenarios:
  - name: "silent\\e[2J"
    steps:
      - calls:
          - call: search
          - call: search
    outcome: abandoned
  - name: wrong code
    steps:
      - call: search
        expect: refused no_progress
  - {name: wrong policy, policy: q}
  - {name: wrong outcome, steps: [{answer: Hi}], outcome: gave_up}
  - {name: right, policy: p}
"""
    status, printed = run("c.yaml", {"c.yaml": ONE_SEARCH, "c.test.yaml": scenarios})

    assert (status, "silent\\x1b[2J" in printed, printed.splitlines()[-1]) == (1, True, "1 passed, 4 failed")
    assert re.findall(r"c\.test\.yaml:(.*)", printed) == [
        "6: search, under policy p: expected granted, got refused budget_exceeded: "
        "its budget is spent (limit 1 calls, used 1)",
        "11: search, under policy p: expected refused no_progress, got granted",
        "12: the policy: expected q, got p",
        "13: the outcome: expected gave_up, got completed",
    ]


def test_every_mistake_is_reported_at_its_line(run):
    scenarios = """scenarios:
  - {name: idle, steps: [{call: a}]}
  - name: idle
    spent: {team: 1}
    outcome: complete
    steps:
      - {call: a, expct: refused}
      - {call: a, expect: refuse}
      - {call: a, expect: stopped budget_exceeded}
      - {call: a, answer: b}
      - {call: a, cost: 1}
      - {call: a, result: b, error: c}
      - {call: a, wait: 10}
      - {call: a, repeat: 0}
      - call:
      - search
"""
    status, printed = run("c.yaml", {"c.yaml": ONE_SEARCH, "c.test.yaml": scenarios})

    causes = ["asserts nothing", "already on line 2", "no budget is named", "mean 'completed'", "mean 'expect'"]
    causes += ["mean 'refused'", "not a code of `stopped`", "has call and answer", "`cost` does not go with `call`"]
    causes += ["not both", "not a duration", "greater than or equal to 1", "empty value", "expected a mapping"]
    lines = printed.splitlines()
    assert (status, len(lines)) == (2, len(causes)), printed
    for number, cause, line in zip([2, *range(3, 6), *range(7, 17)], causes, lines, strict=True):
        assert line.startswith(f"c.test.yaml:{number}: ")
        assert cause in line


@pytest.mark.parametrize("files", [{}, {"c.test.yaml": ""}, {"c.test.yaml": "scenarios: []"}])
@pytest.mark.parametrize("path", ["c.yaml", "."])
def test_no_scenarios_is_a_failure(run, path, files):
    status, printed = run(path, {"c.yaml": ONE_SEARCH} | files)

    assert (status, ":1: no scenarios" in printed) == (1, True)


@pytest.mark.parametrize("path", ["absent", "absent.yaml", "absent.test.yaml"])
def test_a_missing_path_is_named(run, path):
    assert run(path, {"c.yaml": ONE_SEARCH}) == (2, f"{path}:1: cannot read this file: No such file or directory\n")


@pytest.mark.parametrize("path", [".", "b.test.yaml"])
def test_the_parts_of_a_config_folder_are_tested_as_one(run, path):
    status, printed = run(path, {"a.yaml": "currency: GBP", "b.yaml": ONE_SEARCH, "b.test.yaml": PASSES})

    assert (status, printed.splitlines()[0]) == (0, "b.test.yaml, against .")


def test_separate_configs_each_need_scenarios_of_their_own(run):
    status, printed = run(".", {"a.yaml": ONE_SEARCH, "b.yml": ONE_SEARCH, "b.test.yaml": PASSES})

    assert (status, "a.yaml:1: no scenarios" in printed, "b.test.yaml, against b.yml" in printed) == (1, True, True)
    assert run("b.test.yaml", {"compose.yaml": "services: {}"})[0] == 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_saved(run, encoding):
    text = "Scenarios:\r\n\r\n- Name: café\r\n  Steps:\r\n  - {Call: search, Wait: 10 min, Expect: Granted}\r\n"

    assert run("c.yaml", {"c.yaml": ONE_SEARCH, "c.test.yaml": text.encode(encoding)})[0] == 0
