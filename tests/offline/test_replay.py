"""`runbrake replay`."""

import asyncio
import gzip
import json

import pytest

from tests.drive_recordings import compare
from tests.support.provider import Turn, asks, call
from tests.support.proxy import eventually


def recording(name, calls, ending="Done.", **fields):
    """Each call is a tool, its arguments and its result."""
    messages = [{"role": "user", "content": "Go."}]
    for number, (tool, arguments, result) in enumerate(calls):
        function = {"name": tool, "arguments": json.dumps(arguments)}
        messages.append(
            {"role": "assistant", "tool_calls": [{"id": f"c{number}", "type": "function", "function": function}]}
        )
        messages.append({"role": "tool", "tool_call_id": f"c{number}", "content": result})
    return json.dumps(
        {"id": name, "messages": [*messages, *([{"role": "assistant", "content": ending}] if ending else [])], **fields}
    )


HEALTHY = recording("healthy", [("read", {"page": n}, f"page {n} " * 100) for n in range(5)], success=True)
STUCK = recording("stuck", [("read", {}, "the same") for _ in range(20)], ending=None)


@pytest.fixture
def replay(runbrake, tmp_path):
    def replay(policy, *lines, flags=("--json",), sections="", encode=str.encode):
        (tmp_path / "c.yaml").write_text(f"{sections}\npolicies: [{{name: p, {policy}}}]")
        (tmp_path / "runs.jsonl").write_bytes(encode("\n".join(lines)))
        done = runbrake("replay", "--config", "c.yaml", *flags, "runs.jsonl")
        done.lines = [json.loads(line) for line in done.stdout.splitlines()] if "--json" in flags else None
        return done

    return replay


def verdicts(done):
    return [
        tuple(line[key] for key in ("id", "steps", "first_notice", "first_refusal", "stopped_at", "outcome"))
        for line in done.lines
    ]


@pytest.mark.parametrize(
    ("policy", "healthy", "stuck"),
    [
        (
            "loops: {identical: {notice_at: 2, refuse_at: 3, stop_at: 5}}",
            (None, None, None, "completed"),
            (2, 3, 5, "repeated_call"),
        ),
        ("limits: {steps: 6}", (None, None, None, "completed"), (None, None, 6, "step_limit")),
        ("tools: {read: {calls: 4}}", (None, 5, None, "completed"), (None, 5, 10, "refusal_limit")),
        ("limits: {tokens: 1000}", (None, None, 3, "token_limit"), (None, None, None, "abandoned")),
        ("limits: {cost: 1}", (None, None, 3, "cost_limit"), (None, None, None, "abandoned")),
    ],
)
def test_each_verdict_gives_the_steps_already_paid_for(replay, policy, healthy, stuck):
    done = replay(policy, HEALTHY, STUCK, sections="unknown_model_price: {input: 1000, output: 1000}")

    assert verdicts(done) == [("healthy", 6, *healthy), ("stuck", 20, *stuck)]
    assert (done.returncode, done.stderr) == (0, "")


def test_the_summary_says_what_stopped_and_why_and_what_that_saved(replay):
    done = replay("loops: {identical: {stop_at: 5}}", HEALTHY, STUCK.replace("stuck", "stuck\\u001b[2J"), flags=())

    summary = " ".join(done.stdout.split())
    for part in (
        "2 trajectories",
        "repeated_call 1 50.0%",
        "Saved by the stops: 15 steps",
        "Of 1 marked as a success, 0",
    ):
        assert part in summary
    assert "stuck\\x1b[2J: stop at step 5 of 20, repeated_call: it asked for 'read', and this is attempt 5" in summary


def test_a_pause_counts_as_its_stop_and_an_approval_as_given(replay):
    policy = "on_limit: pause, limits: {steps: 6}, rules: [{name: r, tool: read, when: {page: 3}, approve: true}]"

    done = replay(policy, HEALTHY, STUCK)
    summary = " ".join(replay(policy, HEALTHY, STUCK, flags=()).stdout.split())

    assert verdicts(done) == [("healthy", 6, None, None, None, "completed"), ("stuck", 20, None, None, 6, "step_limit")]
    assert [(line["paused"], line["approvals"], line["evidence"]["code"]) for line in done.lines] == [
        (False, [{"step": 4, "tool": "read"}], "needs_approval"),
        (True, [], "step_limit"),
    ]
    for part in (
        "needing approval 1 50.0%",
        "1 would have paused",
        "stuck: pause at step 6 of 20",
        "as if approved: 1",
    ):
        assert part in summary


async def test_the_time_that_a_run_waited_for_a_person_is_not_its_duration(start, provider, clock, replay, runbrake):
    rule = "rules: [{name: r, tool: pay, approve: true}]"
    proxy = await start(rule)
    provider.play(asks(call("pay")), Turn("Paid."))
    agent = asyncio.create_task(proxy.agent("chat").run())
    await eventually(lambda: is_waiting(proxy))
    clock.advance(20 * 60)
    await proxy.act("approve")
    await agent

    done = replay(f"limits: {{duration: 1m}}, {rule}", json.dumps(await proxy.api("trajectories/run-1/export")))
    suggested = runbrake("suggest", "runs.jsonl").stdout

    assert verdicts(done) == [("run-1", 2, None, None, None, "completed")]
    assert "duration: 2m " in suggested


async def is_waiting(proxy):
    return (await proxy.api("pending"))["count"]


def test_a_bad_line_is_reported_by_its_number_and_the_rest_is_read(replay):
    done = replay(
        "limits: {steps: 9}", "{not json", HEALTHY, "", "[1]", '{"id": "x"}', '{"messages": [{"role": "ai"}]}', STUCK
    )

    assert [line["id"] for line in done.lines] == ["healthy", "stuck"]
    assert [line.split(": ")[0] for line in done.stderr.splitlines()[:-1]] == [f"runs.jsonl:{n}" for n in (1, 4, 5, 6)]


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
    ],
    ids=["gzip", "bom and crlf", "utf-16"],
)
def test_a_file_reads_the_same_however_it_was_saved(replay, encode):
    assert [line["stopped_at"] for line in replay("limits: {steps: 9}", HEALTHY, STUCK, encode=encode).lines] == [
        None,
        9,
    ]


def test_a_cut_archive_and_a_missing_file_are_named(replay, runbrake):
    done = replay("limits: {steps: 9}", *[HEALTHY] * 50, encode=lambda text: gzip.compress(text.encode())[:-20])
    assert (bool(done.lines), "cannot read the rest of this file" in done.stderr) == (True, True)

    done = runbrake("replay", "absent.jsonl")
    assert (done.returncode, "absent.jsonl:1: cannot read this file: No such file" in done.stderr) == (2, True)


async def test_live_enforcement_and_replay_give_the_same_first_verdict(tmp_path):
    errors = recording("errors", [("shell", {"run": f"make target{n}"}, "Error: no rule") for n in range(12)])
    talk = [{"role": role, "content": "Again."} for _ in range(14) for role in ("user", "assistant")]
    path = tmp_path / "runs.jsonl"
    path.write_text("\n".join([HEALTHY, STUCK, errors, json.dumps({"id": "talk", "messages": talk})]))

    assert await compare([path]) == {"runs": 4, "with a verdict": 3, "different": 0}
