"""`replay` and `suggest` read the logs of other programs."""

import json
import random
import re
from pathlib import Path

import pytest

from runbrake.cli.recorded import Recorded
from runbrake.config.load import load
from runbrake.config.policy import Policy
from runbrake.core.types import Usage
from tests.support import logs
from tests.support.logs import START, healthy, indented, lines, looping

pytestmark = pytest.mark.usefixtures("scratch")
USAGE = Usage(logs.INPUT, logs.OUTPUT, logs.CACHED, logs.WRITTEN, reasoning=logs.THOUGHT)


def mixed(write, runs, **options):
    """One log of all the runs, in no order."""
    documents = [document for run in runs for document in write(run, **options)]
    random.Random(1).shuffle(documents)
    return documents


LAYOUTS = {
    "claude code": lambda runs: [lines(logs.claude_code(run)) for run in runs],
    "codex": lambda runs: [lines(logs.codex(run)) for run in runs],
    "codex, usage first": lambda runs: [lines(logs.codex(run, usage_first=True)) for run in runs],
    "atif": lambda runs: [indented([logs.atif(run)]) for run in runs],
    "atif, results apart": lambda runs: [indented([logs.atif(run, results_apart=True)]) for run in runs],
    "litellm": lambda runs: [lines(mixed(logs.litellm, runs))],
    "litellm, named": lambda runs: [lines(mixed(logs.litellm, runs, named=True))],
    "otlp": lambda runs: [lines(map(logs.otlp, mixed(logs.spans, runs)))],
    "otlp, structured": lambda runs: [lines(map(logs.otlp, mixed(logs.spans, runs, content=list)))],
    "console spans": lambda runs: [indented(mixed(logs.spans, runs))],
}


def saved(*texts):
    for number, text in enumerate(texts):
        Path(f"log-{number}.json").write_text(text)
    return [f"log-{number}.json" for number in range(len(texts))]


def runs_in(*texts):
    recorded = Recorded(saved(*texts))
    runs = [steps for _, steps in recorded.map(lambda recording: list(recording.steps(Policy(name="p"))))]
    assert recorded.finish() == 0
    return runs


@pytest.mark.parametrize("layout", LAYOUTS)
def test_of_three_runs_only_the_loop_is_refused(replay, layout):
    found = replay(*saved(*LAYOUTS[layout]([healthy("a"), looping("b"), healthy("c")])))

    assert [(line["steps"], bool(line["first_refusal"])) for line in found] == [(4, False), (40, True), (4, False)]
    assert [line["cost"] for line in found] == ["0.0192", "0.192", "0.0192"]
    assert [float(line["saved"]) for line in found] == [0, pytest.approx((40 - found[1]["stopped_at"]) * 0.0048), 0]
    assert found[0]["outcome"] == "completed"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_step_has_its_usage_model_times_and_results(layout):
    [steps] = runs_in(*LAYOUTS[layout]([logs.run("a", [("one", "naïve"), ("two", "fine")], failed=True)]))

    assert {(step.usage, step.model, step.is_usage_estimated, step.prefix_change) for step in steps} == {
        (USAGE, logs.MODEL, False, "")
    }
    assert [step.ended - START for step in steps] == pytest.approx([1, 2.1, 3.2], abs=0.01)
    assert [list(step.result_bytes) for step in steps] == [[], [6], [4]]
    assert [(each.call.arguments, each.sketch.failed) for each in steps[1].returned] == [('{"command":"one"}', True)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_patient_poll_is_no_loop_and_meets_the_duration(replay, layout):
    names = saved(*LAYOUTS[layout]([looping("a", steps=14, wait=60)]))

    [line] = replay(*names, policy="limits: {duration: 11m}, loops: {no_progress: balanced}")

    assert (line["first_refusal"], line["outcome"], line["stopped_at"]) == (None, "time_limit", 11)


@pytest.mark.parametrize("layout", ["claude code", "codex", "atif", "litellm", "console spans"])
def test_counts_may_be_text(layout):
    [text] = LAYOUTS[layout]([healthy("a")])

    [steps] = runs_in(re.sub(r'(tokens": )(\d+)', r'\1"\2"', text))

    assert [step.usage for step in steps] == [USAGE] * 4


# Claude Code and Codex


def test_a_claude_code_session_has_its_sub_agents_from_their_own_files(replay):
    Path("project/a/subagents").mkdir(parents=True)
    Path("project/a.jsonl").write_text(lines(logs.claude_code(healthy("a"))))
    helper = logs.claude_code(healthy("helper", steps=3), sessionId="a", isSidechain=True, agentId="x")
    Path("project/a/subagents/agent-x.jsonl").write_text(lines(helper))
    Path("project/titles.jsonl").write_text(lines([{"type": "summary", "leafUuid": "1"}]))
    Path("project/settings.json").write_text("{}")

    for names in (["project"], ["project/a.jsonl"], ["project/a/subagents/agent-x.jsonl", "project"]):
        assert [(line["id"], line["steps"], line["outcome"]) for line in replay(*names)] == [("a", 7, "completed")]


def test_sidechains_with_no_name_are_told_apart_by_their_parents():
    chains = []
    for name in "xy":
        chain = logs.claude_code(healthy(name, start=START + 0.5), sessionId="a", isSidechain=True)[1:]
        chains.append([line | {"uuid": f"{name}{n}", "parentUuid": f"{name}{n - 1}"} for n, line in enumerate(chain)])
    interleaved = [line for pair in zip(*chains, strict=True) for line in pair]

    [steps] = runs_in(lines(logs.claude_code(healthy("a")) + interleaved))

    assert (
        sorted((step.agent, step.is_main) for step in steps)
        == [("", True)] * 4 + [("x0", False)] * 4 + [("y0", False)] * 4
    )
    assert sum(each.sketch is not None for step in steps for each in step.returned) == 9


def test_claude_code_counts_a_reply_once_and_its_own_errors_not_at_all():
    log = logs.claude_code(healthy("a"))
    second_call = {"type": "tool_use", "id": "late", "name": "shell", "input": {}}
    late_block = log[3] | {"message": log[3]["message"] | {"content": [second_call]}}
    error = log[3] | {"message": {"id": "e", "model": "<synthetic>", "content": "API Error"}}
    boundary = {"type": "system", "subtype": "compact_boundary"}

    [steps] = runs_in(lines([*log[:5], late_block, error, boundary, *log[5:]]), lines(log))

    assert [(len(step.said.calls), step.prefix_change) for step in steps] == [(2, ""), (1, "history"), (1, ""), (0, "")]


def test_a_codex_compaction_is_paid_for_and_is_no_step(replay):
    log = logs.codex(healthy("a"))
    compaction = [
        logs.codex_message(START + 1.1, "assistant", "So far, one file."),
        logs.codex_count(START + 1.1, 99),
        logs.codex_line("compacted", START + 1.1, message="A summary follows. So far, one file."),
    ]

    [steps] = runs_in(lines(log[:10] + compaction + log[10:]))
    [line] = replay("log-0.json")

    assert [(step.said.is_step, step.prefix_change) for step in steps[:3]] == [
        (True, ""),
        (False, ""),
        (True, "history"),
    ]
    assert steps[2].returned[0].sketch is not None
    assert (line["steps"], line["cost"]) == (4, "0.024")


@pytest.mark.parametrize("has_ordinals", [True, False])
def test_a_codex_sub_agent_does_not_count_the_history_that_it_inherits(has_ordinals):
    parent = logs.codex(healthy("a"))
    opening, *own = logs.codex(healthy("b", steps=3), parent_thread_id="a", forked_from_id="a")
    child = [opening, *parent[:16], *own]
    if has_ordinals:
        opening["payload"]["subagent_history_start_ordinal"] = 9
        child = [line | {"ordinal": n} for n, line in enumerate([opening, *parent[:8], *own])]

    [steps] = runs_in(lines(parent), lines(child))

    assert sorted(step.agent for step in steps) == [""] * 4 + ["b"] * 3


def test_a_rollout_with_no_usage_has_its_steps_and_estimates():
    [steps] = runs_in(lines(line for line in logs.codex(healthy("a")) if line["type"] != "event_msg"))

    assert [step.is_usage_estimated for step in steps] == [True] * 4
    assert 0 < steps[1].usage.input < steps[3].usage.input


# ATIF


def test_atif_counts_model_calls_and_not_steps(replay):
    document = logs.atif(healthy("a"))
    document["steps"][1] |= {"is_copied_context": True}
    document["steps"][2] |= {"llm_call_count": 3}
    document["steps"].insert(3, {"source": "agent", "message": "Routing.", "llm_call_count": 0})
    document["subagent_trajectories"] = [logs.atif(healthy("b", steps=2))]

    [steps] = runs_in(json.dumps(document))

    assert sorted(step.is_main for step in steps) == [False] * 2 + [True] * 5
    assert sum(step.usage.tokens for step in steps) == 5 * USAGE.tokens


def test_actions_in_text_are_read_from_a_log(replay):
    step = {"source": "agent", "message": "Action: search[cats]", "observation": {"results": [{"content": "None."}]}}
    names = saved(json.dumps({"schema_version": "ATIF-v1.2", "steps": [step] * 5}))

    [line] = replay(*names, policy="text_actions: react, tools: {search: {calls: 2}}")

    assert (line["steps"], line["first_refusal"]) == (5, 3)


# LiteLLM


def test_suggest_sees_the_runs_in_litellms_log_and_not_its_lines(command):
    runs = [healthy(f"run{n}") for n in range(40)] + [looping("long", steps=100)]

    status, printed, _ = command("suggest", *saved(lines(mixed(logs.litellm, runs))))

    assert (status, "from 41 runs" in printed, re.search(r"steps: (\d+)", printed)[1]) == (0, True, "6")


def test_runs_with_the_very_same_history_stay_apart_across_files():
    log = mixed(logs.litellm, [looping(name, steps=4) for name in "abc"], call_id=lambda step: "call_0")

    assert [len(steps) for steps in runs_in(lines(log[:5]), lines(log[5:]))] == [4, 4, 4]


def test_a_run_goes_on_through_a_change_of_its_prefix_and_names_the_change():
    log = logs.litellm(healthy("a", steps=6))
    for line in log[2:]:
        line["model_parameters"] = {"tools": [*logs.TOOLS, {"type": "function", "function": {"name": "more"}}]}
    for line in log[3:]:
        line["messages"][0] = {"role": "system", "content": "It is noon."}
    for line in log[4:]:
        line["messages"][3] = line["messages"][3] | {"content": "(masked)"}

    [steps] = runs_in(lines(log))

    assert [step.prefix_change for step in steps] == ["", "", "tools", "instructions", "history", ""]
    assert steps[2].offered == {"shell", "more"}


def test_a_reported_cost_is_the_bill_and_a_failed_call_is_no_step(replay):
    log = [line | {"response_cost": 0.25} for line in logs.litellm(healthy("a"))]
    log[1] |= {"response_cost": 0, "cache_hit": True}
    others = [
        log[2] | {"id": "f", "status": "failure"},
        log[2] | {"id": "e", "call_type": "aembedding", "response": {}},
    ]

    [line] = replay(*saved(lines(log + others + log[:1])), sections=f"{logs.PRICES}\ncurrency: EUR\nusd_rate: 0.8")

    assert (line["steps"], line["cost"]) == (4, "0.6")


@pytest.mark.parametrize("named", [True, False])
def test_redacted_calls_are_no_loop_and_need_a_named_run(command, named):
    log = logs.litellm(healthy("a", steps=20), named=named)
    for line in log:
        line["messages"] = [{"role": "user", "content": "redacted-by-litellm"}]
        for call in line["response"]["choices"][0]["message"].get("tool_calls", []):
            call["function"]["arguments"] = "redacted-by-litellm"

    status, printed, complaint = command("replay", "--json", *saved(lines(log)))

    if named:
        assert [(line["steps"], line["evidence"]) for line in map(json.loads, printed.splitlines())] == [(20, None)]
        assert "no loop could be seen" in complaint
    else:
        assert (status, printed, "left out 20 of LiteLLM's calls" in complaint) == (2, "", True)


# OpenTelemetry


@pytest.mark.parametrize("tools", [True, False])
def test_spans_with_no_content_give_steps_tokens_and_tools_and_never_a_loop(replay, tools):
    names = saved(lines(logs.spans(healthy("a", steps=30, wait=0), content=None, tools=tools)))

    [line] = replay(*names, policy="loops: {no_progress: strict, identical: {refuse_at: 2}}")
    [limited] = replay(*names, policy="tools: {shell: {calls: 7}}")

    assert (line["steps"], line["cost"], line["evidence"], line["outcome"]) == (30, "0.144", None, "completed")
    assert limited["first_refusal"] == (8 if tools else None)


def test_a_conversation_id_joins_traces_and_a_tool_may_hold_a_sub_agent():
    first, second = healthy("a"), healthy("b", start=START + 60)
    log = logs.spans(first) + logs.spans(second)
    for root in (each for each in log if not each["parent_id"]):
        root["attributes"]["gen_ai.conversation.id"] = "chat-1"
    log += logs.spans(healthy("helper", steps=2, start=START + 1), trace="a", parent=f"tool-{first[0].id}")

    [steps] = runs_in(lines(log))

    assert [step.is_main for step in steps].count(False) == 2
    assert len(steps) == 10


def test_a_call_with_a_span_from_the_framework_and_one_from_the_sdk_counts_once():
    run = healthy("a")
    outer = logs.spans(run)
    inner = [
        each | {"parent_id": each["context"]["span_id"], "context": each["context"] | {"span_id": f"0x{n}"}}
        for n, each in enumerate(logs.spans(run, content=None, tools=False)[1:])
    ]

    [steps] = runs_in(lines(outer + inner + outer))

    assert [len(step.returned) for step in steps] == [0, 1, 1, 1]


def test_an_input_count_that_leaves_out_the_cache_is_completed():
    log = logs.spans(healthy("a", steps=1))
    log[1]["attributes"]["gen_ai.usage.input_tokens"] = logs.FRESH

    assert [step.usage for [step] in runs_in(lines(log))] == [USAGE]


# Logs as people and older releases write them


def test_litellms_structures_may_be_json_text():
    calls = logs.litellm(healthy("a"))
    rows = [call | {key: json.dumps(call[key]) for key in ("messages", "response")} for call in calls]

    [steps] = runs_in(lines(rows))

    assert [len(step.said.calls) for step in steps] == [1, 1, 1, 0]


def test_a_span_needs_no_id_of_its_own_and_its_clock_may_start_at_zero():
    span = {"name": "chat", "traceId": "t", "attributes": {"gen_ai.operation.name": "chat"}}

    [steps] = runs_in(lines(span | {"startTimeUnixNano": str(second * 10**9)} for second in (1, 200)))

    assert [step.at for step in steps] == [1, 200]


def test_an_atif_result_may_be_the_bare_message_of_the_next_step():
    call = {"tool_call_id": "a", "function_name": "ls", "arguments": {}}
    billed = {"source": "agent", "metrics": {"prompt_tokens": 9}}
    written = [billed | {"tool_calls": [call]}, {"source": "agent", "message": "a.txt"}, billed | {"message": "Done."}]

    [steps] = runs_in(json.dumps({"schema_version": "ATIF-v1.6", "steps": written}))

    assert [sum(step.result_bytes) for step in steps] == [0, 5]


def days_apart(days):
    """A session with a turn of four steps on each day."""
    turns = [healthy(f"day-{day}", start=START + day * 100_000) for day in range(days)]
    return lines(line for turn in turns for line in logs.claude_code(turn, sessionId="s"))


def test_sessions_of_several_turns_get_caps_for_a_turn(command):
    names = saved(days_apart(3))

    printed = command("suggest", *names)[1]
    Path("next.yaml").write_text(printed)

    [policy] = load(Path("next.yaml")).config.policies
    assert (policy.scope, policy.limits.steps, policy.limits.duration) == ("turn", 6, 120)
    line = json.loads(command("replay", "--json", "--config", "next.yaml", *names)[1])
    assert (line["steps"], line["first_refusal"], line["outcome"]) == (12, None, "completed")
    assert "scope" not in command("suggest", *saved(days_apart(1)))[1]


def test_the_summary_says_which_of_its_figures_may_mislead(command):
    printed = command("replay", *saved(days_apart(2)))[1]

    assert "Of the stopped, 1 are sessions of several turns" in printed
    assert "The costs are a guess: the model 'test-model' has no price" in printed
    assert "four characters" not in printed
