"""The logs that the real Claude Code and Codex write replay with the steps and the tokens that the provider billed."""

import json
from decimal import Decimal

import pytest

from tests.support.provider import Turn, asks, call

pytestmark = pytest.mark.command_lines

CONFIG = """
prices: {'*': {input: 3, output: 15, cache_read: 0.3, cache_write: 3.75}}
policies: [{name: p, loops: {no_progress: balanced}}]
"""


@pytest.fixture
def replay(runbrake, tmp_path):
    """Returns the one run's line, and the first line of the summary."""

    def replay(logs):
        (tmp_path / "replay.yaml").write_text(CONFIG)
        done = runbrake("replay", "--config", "replay.yaml", "--json", logs)
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout), runbrake("replay", "--config", "replay.yaml", logs).stdout.splitlines()[0]

    return replay


def assert_as_billed(replayed, provider, program, steps):
    line, summary = replayed
    assert {line["id"]} == {asked.request.headers[program.session_header] for asked in provider.asked}
    assert (line["steps"], line["outcome"], Decimal(line["cost"])) == (steps, "completed", provider.bill)
    assert f"{steps} steps, {provider.input + provider.output:,} tokens" in summary


async def test_a_session_replays_as_it_was_billed(guard, program, provider, replay):
    await guard("")
    provider.play(
        asks(program.touch("file-1"), program.touch("file-2"), text="Two at once.", thinking="Both are needed."),
        asks(program.touch("file-3"), output=77),
        Turn("I made three."),
    )

    await program.run()

    assert program.files == ["file-1", "file-2", "file-3"]
    assert_as_billed(replay(program.logs), provider, program, steps=3)


async def test_cached_tokens_are_charged_as_they_were_live(guard, program, provider, replay):
    proxy = await guard("", prices={"*": {"input": 3, "output": 15, "cache_read": 0.3, "cache_write": 3.75}})
    provider.play(asks(program.touch("file-1"), usage=program.cached_usage), Turn("I made one."))

    await program.run()

    line, _ = replay(program.logs)
    live = await proxy.settled(line["id"])
    assert (line["cost"], live["tokens"]["cached"]) == (live["cost"], 9000)


async def test_a_loop_in_a_session_is_found(guard, program, provider, replay):
    await guard("")
    provider.play(*(asks(program.touch("missing/file")) for _ in range(12)), Turn("I give up."))

    await program.run()

    line, _ = replay(program.logs)
    assert (line["steps"], line["evidence"]["tool"]) == (13, program.tool)
    assert line["first_refusal"] < 10


async def test_claude_code_with_a_sub_agent_and_a_compaction(guard, claude, provider, replay):
    await guard("")
    delegate = call("Agent", description="Make a file", prompt="Make file-2.", subagent_type="general-purpose")
    parent = [asks(claude.touch("file-1")), asks(delegate)]

    def script(asked):
        if "x-claude-code-agent-id" in asked.request.headers:
            return Turn("I made it.") if asked.turns else asks(claude.touch("file-2"))
        return parent.pop(0) if parent else Turn("<summary>Two files.</summary>")

    provider.script = script

    await claude.run()
    await claude.run("/compact", "--continue")
    await claude.run("Go on", "--continue")

    assert claude.files == ["file-1", "file-2"]
    [session] = claude.logs.glob("*/*.jsonl")
    for logs in (claude.logs, session):
        assert_as_billed(replay(logs), provider, claude, steps=len(provider.asked) - 1)


async def test_the_caps_that_are_suggested_for_a_turn_hold_for_a_turn_live(guard, claude, provider, runbrake):
    await guard("scope: turn\nlimits: {steps: 2}")
    provider.play(asks(claude.touch("file-1")), Turn("Done."), asks(claude.touch("file-2")), Turn("Done again."))

    await claude.run()
    await claude.run("Go on", "--continue")

    assert (claude.files, len(provider.asked)) == (["file-1", "file-2"], 4)
    printed = runbrake("suggest", claude.logs).stdout
    assert "scope: turn\n    limits:\n      steps: 4 " in printed


async def test_a_forked_session_does_not_pay_again_for_what_it_copied(guard, claude, provider, runbrake):
    await guard("")
    provider.play(asks(claude.touch("file-1")), Turn("Done."))

    await claude.run()
    await claude.run("Go on", "--continue", "--fork-session")

    printed = runbrake("replay", "--json", claude.logs).stdout
    assert sorted(json.loads(line)["steps"] for line in printed.splitlines()) == [1, 2]


async def test_codex_with_a_sub_agent_and_a_compaction(guard, codex, provider, replay):
    proxy = await guard("")
    team = {"extra": {"namespace": "collaboration"}, "thinking": "A helper may do it."}
    full = {"input_tokens": 900_000, "output_tokens": 20, "total_tokens": 900_020}
    parent = [
        asks(call("spawn_agent", task_name="helper", message="Make file-2."), **team),
        asks(call("wait_agent", timeout_ms=60_000), **team),
        asks(codex.touch("file-1"), usage=full),
        Turn("Two files so far."),
        Turn("Done."),
    ]
    child = [asks(codex.touch("file-2")), Turn("I made it.")]
    provider.script = lambda asked: (child if "x-openai-subagent" in asked.request.headers else parent).pop(0)

    await codex.run()

    line, summary = replay(codex.logs)
    live = await proxy.settled(line["id"])
    assert (line["steps"], live["steps"], len(provider.asked)) == (6, 6, 7)
    assert f"{live['tokens']['input'] + live['tokens']['output']:,} tokens" in summary
