"""`runbrake suggest`."""

import json
import re
import sys
from pathlib import Path

import pytest

from runbrake.cli.main import main
from runbrake.config.load import load
from runbrake.money import UNIT
from tests.offline.test_replay import STUCK, recording

PRICED = "prices: {m: {input: 1000, output: 1000}}\n"
HOSTILE = ["*", "a?", "[ab]", "x: y # z", 'q"\n  - name: evil', "\x1b[2J", "null", "<<", "\u2028é😀", "😀" * 128, " "]


def reading(pages, tool="read", **fields):
    calls = [(tool, {"page": n}, f"about {chr(97 + n % 26) * (n + 3)} " * 20) for n in range(pages)]
    return recording("run", calls, model="m", **fields)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gc.set_threshold", lambda _: None)  # it would outlast the command
    monkeypatch.delenv("RUNBRAKE_CONFIG", raising=False)

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["runbrake", *arguments])
        return main(), *capsys.readouterr()

    return command


@pytest.fixture
def suggest(command):
    """Returns the suggestion, and the config that it loads as."""

    def suggest(*lines, config=PRICED + "policies: [{name: p}]"):
        Path("runs.jsonl").write_text("\n".join(lines))
        Path("c.yaml").write_text(config or "", "utf-8")
        status, printed, _ = command("suggest", *(["--config", "c.yaml"] if config else []), "runs.jsonl")
        Path("next.yaml").write_text(printed)
        loaded = load(Path("next.yaml"))
        assert (status, loaded.warnings) == (0, [])
        return printed, loaded.config

    return suggest


def hits_in_replay(command):
    lines = map(json.loads, command("replay", "--json", "--config", "next.yaml", "runs.jsonl")[1].splitlines())
    return sum(line["first_refusal"] is not None or line["stopped_at"] is not None for line in lines)


def test_caps_fit_the_healthy_runs_and_their_shares_are_those_of_replay(suggest, command):
    healthy = [reading(2 + n % 5, success=True) for n in range(36)]
    printed, config = suggest(*healthy, *(reading(pages, success=False) for pages in (13, 14, 15, 40)))

    limits = config.policies[0].limits
    assert (limits.steps, limits.tool_calls, config.policies[0].tool("read").calls) == (14, 14, 14)
    assert (limits.cost, limits.duration) == (limits.tokens * UNIT // 1000, None)
    assert re.search(r"steps: 14 +# hits 7.5% of runs \(3\), 0.0% of healthy", printed)
    assert f"Together the caps would have hit 10.0% of runs ({hits_in_replay(command)})" in printed
    assert "small" not in printed


@pytest.mark.parametrize(
    "runaway",
    [reading(9, success=False), reading(9, ending=None), reading(60), recording("x", [("read", {}, "same")] * 15)],
    ids=["failed", "unanswered", "completed at last", "looped and completed"],
)
def test_a_runaway_does_not_loosen_the_caps(suggest, runaway):
    printed, config = suggest(*[reading(3)] * 4, runaway)

    assert config.policies[0].limits.steps == 6
    assert "5 runs, 4 of them healthy" in printed
    assert "The sample is small" in printed


@pytest.mark.parametrize("ending", [{}, {"ending": None}], ids=["answered", "unanswered"])
def test_forty_equal_runs_and_a_loop_give_a_cap_close_to_the_forty(suggest, ending):
    pages = 4 if ending else 3
    loop = recording("x", [("read", {}, "same")] * 99, **ending)

    printed, config = suggest(*[reading(pages, **ending)] * 40, loop)

    assert (config.policies[0].limits.steps, config.policies[0].loops.no_progress) == (6, "balanced")
    assert ("than the rest: 1, of up to 100 steps. They count as runaways" in printed.replace("\n#  ", "")) != bool(
        ending
    )


@pytest.mark.parametrize("own", ["limits: {steps: 5}", "limits: {tool_calls: 4}", "tools: {read: {calls: 3}}", ""])
def test_a_saving_is_what_replay_finds_after_the_first_hit(suggest, command, own):
    failed = [reading(12, success=False), recording("x", [("read", {}, "same")] * 15, model="m", success=False)]
    printed, _ = suggest(
        *[reading(2 + 2 * (not own), success=True)] * 3, *failed, config=f"policies: [{{name: p, {own}}}]"
    )

    replayed = command("replay", "--config", "next.yaml", "runs.jsonl")[1]
    saving = re.findall(r"steps, ([\d,]+ tokens \(.*?\))", replayed)[-1]
    assert f"They would have saved an estimated {saving}" in printed
    assert re.search(r"steps: \d+ +# hits .*; saves [1-9][\d,]* tokens", printed)


def test_the_bound_is_on_future_runs_and_too_few_runs_give_none(suggest):
    many, _ = suggest(*[reading(1, success=True)] * 60)
    few, _ = suggest(*[reading(1, success=True)] * 3)

    # Five caps can each stop a run, and Beta(5, 56) has 95% of its mass below 0.1461.
    assert "0.0% of healthy ones (0)" in many
    assert "With 95% confidence, together they hit at most 14.7% of future healthy runs" in many
    assert ("too few healthy runs to bound" in few, "confidence" in few) == (True, False)
    assert "A bound of 2% on these caps takes 456 healthy runs" in few


def test_one_success_among_many_failures_sets_no_cap_and_clears_no_loop_rule(suggest):
    loops = [recording("x", [("read", {}, "same")] * 15, success=False)] * 2

    printed, config = suggest(reading(1, success=True), *[reading(9, success=False)] * 4, *loops)

    assert (config.policies[0].limits.steps > 10, config.policies[0].loops.no_progress) == (True, "disabled")
    assert "Most runs are not healthy" in printed
    assert "No no_progress is suggested" in printed


def test_a_log_that_shows_no_tool_call_gives_no_cap_on_calls(suggest):
    _, config = suggest(*[reading(0)] * 3)

    assert (config.policies[0].limits.steps, config.policies[0].limits.tool_calls) == (3, None)


def test_it_says_when_no_run_is_healthy_and_no_price_is_known(suggest):
    printed, config = suggest(STUCK, config=None)

    assert config.policies[0].limits.cost is None
    assert "the caps rest on all runs" in printed
    assert 'the model "(not recorded)" has no price' in printed


def test_hostile_tool_names_stay_text_and_match_only_themselves(suggest, command):
    printed, config = suggest(recording("x", [(name, {}, name) for name in HOSTILE], success=True))

    (policy,) = config.policies
    assert all(line.isascii() and line.isprintable() for line in printed.split("\n"))
    assert [name for name in HOSTILE if policy.tool(name).calls != 3] == ["😀" * 128]
    assert [policy.tool(name).calls for name in ("other", "a", "ab")] == [None] * 3
    assert hits_in_replay(command) == 0


def test_the_config_s_own_rules_stay_and_its_key_is_not_printed(suggest):
    own = """
currency: GBP
prices: {m: {input: £3, output: £15}}
upstreams: {local: {kind: openai, url: "http://127.0.0.1:1", headers: {Authorization: Bearer sk-fake}}}
policies:
  - name: mine
    mode: shadow
    limits: {steps: 5, tokens: 9m, retries: 2}
    finish_tools: {submit: completed}
    tools: {"re*": {price: £0.10}, poll: {repeatable: true}, "delete_*": {calls: 0}}
"""
    calls = [("read", {}, "a"), ("poll", {}, "b"), ("poll", {}, "b"), ("submit", {}, "")]
    printed, config = suggest(recording("x", calls, ending=None, model="m"), config=own)

    (policy,) = config.policies
    assert (policy.name, policy.mode, policy.limits.steps, policy.limits.retries) == ("mine", "enforce", 5, 2)
    assert (policy.limits.tokens < 1000, policy.limits.cost > UNIT // 10, config.currency) == (True, True, "GBP")
    assert [policy.tool(name).calls for name in ("read", "poll", "submit", "delete_all")] == [3, None, None, 0]
    assert (policy.tool("read").price, "1 of them healthy" in printed) == (UNIT // 10, True)
    assert config.upstreams["local"].headers == {"Authorization": "${UPSTREAM_LOCAL_AUTHORIZATION}"}


def test_an_export_s_times_give_a_duration_that_replay_agrees_with(suggest, command):
    def export(seconds, outcome):
        trace = [{"kind": "step", "at": 1e9, "ended": 1e9 + seconds, "model": "m", "usage": {"input": 9}}]
        return json.dumps({"format": 1, "outcome": outcome, "trace": trace})

    printed, config = suggest(export(100, "completed"), export(200, "killed"))

    assert (config.policies[0].limits.duration, hits_in_replay(command)) == (180, 1)
    assert re.search(r"duration: 3m +# hits 50.0%", printed)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["empty.jsonl"], "this file is empty"),
        (["runs.jsonl", "absent.jsonl"], "absent.jsonl:1: cannot read"),
        (["--outcome", "completed", "runs.jsonl"], "do not go with a file"),
        (["--config", "absent.yaml", "runs.jsonl"], "absent.yaml:1: cannot read"),
    ],
)
def test_bad_input_prints_no_config(command, arguments, cause):
    Path("empty.jsonl").write_text("\n")
    Path("runs.jsonl").write_text(STUCK)

    status, printed, complaint = command("suggest", *arguments)

    assert (status, printed, cause in complaint) == (2, "", True)


def test_a_policy_that_asks_a_person_keeps_doing_so_and_has_room_for_a_whole_reply(suggest):
    config = PRICED + "policies: [{name: p, limits: {output_tokens: 9000}, rules: [{name: r, tool: read, %s}]%s}]"

    _, plain = suggest(reading(5), config=config % ("calls: 99", ""))
    _, asking = suggest(reading(5), config=config % ("approve: true", ", on_limit: pause"))

    [plain], [asking] = plain.policies, asking.policies
    assert (asking.pauses, asking.rules[0].approve, asking.limits.steps) == (True, True, plain.limits.steps)
    assert plain.limits.tokens < 9000 < asking.limits.tokens
