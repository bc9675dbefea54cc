"""The Claude Code and Codex command lines, through the proxy, against the strict provider."""

import json

import pytest
import yaml

from tests.command_lines.programs import recipe
from tests.support.provider import Turn, asks, call
from tests.support.tools import mcp_server

pytestmark = pytest.mark.command_lines


def touches(program, provider, until_told=False):
    """A model that thinks, and makes one more file at each step."""

    def script(asked):
        step = len(provider.asked)
        if step > 10:
            return Turn("Nothing stopped me.")
        if until_told and asked.told:
            return Turn("I made what I could.", thinking="The budget is spent.")
        return asks(program.touch(f"file-{step}"), text=f"Making file {step}.", thinking=f"Step {step} needs a file.")

    return script


async def session(proxy, program, provider):
    """The trajectory that is named by the program's own session id."""
    (name,) = {asked.request.headers[program.session_header] for asked in provider.asked}
    return await proxy.settled(name)


async def test_the_config_in_the_manual_lets_a_healthy_run_finish(guard, program, provider):
    config = yaml.safe_load(recipe("Claude Code and Codex", "yaml", ""))
    proxy = await guard("", policies=config["policies"], unknown_model_price=config["unknown_model_price"])
    provider.play(asks(program.touch("file-1"), thinking="One will do."), Turn("I made one."))

    ended = await program.run()

    run = await session(proxy, program, provider)
    assert (ended.status, program.files) == (0, ["file-1"])
    assert (run["outcome"], run["steps"], run["tools"][program.tool]["calls"]) == ("completed", 2, 1)
    assert run["tokens"] == {"input": provider.input, "output": provider.output, "cached": 0}


async def test_a_tool_budget_holds_and_the_model_reads_why(guard, program, provider, tap):
    proxy = await guard(f"tools: {{{program.tool}: {{calls: 2}}}}")
    provider.script = touches(program, provider, until_told=True)

    ended = await program.run()

    run = await session(proxy, program, provider)
    assert (ended.status, program.files) == (0, ["file-1", "file-2"])
    assert "I made what I could." in ended.output
    assert provider.asked[-1].results[-1].startswith(f"[runbrake] budget_exceeded: {program.tool} was not run")
    assert [asked.signatures for asked in provider.asked] == [0, 1, 2, 3]
    assert (run["outcome"], run["steps"]) == ("completed", 4)
    assert (run["tools"][program.tool]["calls"], run["tools"][program.tool]["refused"]) == (2, 1)
    assert tap.statuses(program.route) == [200] * 3


async def test_signatures_verify_on_the_requests_after_a_refusal(guard, program, provider, tap):
    await guard(f"tools: {{{program.tool}: {{calls: 1}}}}")
    provider.play(
        asks(program.touch("file-1"), thinking="The first."),
        asks(program.touch("file-2"), text="One more.", thinking="The second."),
        asks(program.other_tool(), thinking="That was refused."),
        asks(program.other_tool(), thinking="Once more."),
        Turn("I made one."),
    )

    ended = await program.run()

    assert (ended.status, program.files) == (0, ["file-1"])
    assert [asked.signatures for asked in provider.asked] == [0, 1, 2, 3, 4]
    assert ["[runbrake]" in result for result in provider.asked[-1].results] == [False, True, False, False]
    assert tap.statuses(program.route) == [200] * 4


async def test_a_batch_runs_the_calls_that_fit(guard, program, provider):
    await guard(f"tools: {{{program.tool}: {{calls: 2}}}}")
    provider.play(asks(*(program.touch(f"file-{n}") for n in (1, 2, 3)), thinking="All at once."), Turn("I made two."))

    ended = await program.run()

    assert (ended.status, program.files) == (0, ["file-1", "file-2"])
    assert sorted("[runbrake] budget_exceeded" in result for result in provider.asked[-1].results) == [0, 0, 1]
    assert [asked.signatures for asked in provider.asked] == [0, 1]


async def test_a_step_cap_is_an_http_stop_that_is_not_retried(guard, program, provider, tap):
    proxy = await guard("limits: {steps: 3}")
    provider.script = touches(program, provider)

    ended = await program.run()

    run = await session(proxy, program, provider)
    assert (ended.status, program.files) == (1, ["file-1", "file-2", "file-3"])
    assert "[runbrake] step_limit" in ended.output
    assert (run["outcome"], run["steps"], len(provider.asked)) == ("step_limit", 3, 3)
    assert tap.statuses(program.route) == [200, 200, 200, program.stop_status]


async def test_a_step_cap_inside_a_stream_is_not_retried(guard, program, provider, tap):
    """The second step's call is refused after its text has gone out, and the re-ask would be a third step."""
    proxy = await guard(f"{{limits: {{steps: 2}}, tools: {{{program.tool}: {{calls: 1}}}}}}")
    provider.script = touches(program, provider)

    ended = await program.run()

    run = await session(proxy, program, provider)
    assert (ended.status, program.files) == (1, ["file-1"])
    assert "[runbrake] step_limit" in ended.output
    assert (run["outcome"], run["steps"], len(provider.asked)) == ("step_limit", 2, 2)
    assert tap.statuses(program.route) == [200, 200]


async def test_claude_code_asks_once_more_after_a_stop_in_a_stream_with_no_content(guard, claude, provider, tap):
    await guard("{limits: {steps: 1}, tools: {Bash: {calls: 0}}}")
    provider.play(asks(claude.touch("file-1")))

    ended = await claude.run()

    assert (ended.status, claude.files, len(provider.asked)) == (1, [], 1)
    assert "[runbrake] step_limit" in ended.output
    assert tap.statuses(claude.route) == [200, 402]


async def test_a_codex_sub_agent_inherits_a_history_with_a_hidden_refusal(guard, codex, provider):
    proxy = await guard("tools: {exec: {calls: 0}}")
    team = {"thinking": "A helper may do it.", "extra": {"namespace": "collaboration"}}
    parent = [
        asks(codex.touch("file-1"), thinking="I will do it."),
        asks(call("spawn_agent", task_name="helper", message="Make file-2."), **team),
        asks(call("wait_agent", timeout_ms=60_000), **team),
        Turn("Done."),
    ]
    child = [asks(codex.touch("file-2"), thinking="As asked."), Turn("I could not.")]
    provider.script = lambda asked: (child if "x-openai-subagent" in asked.request.headers else parent).pop(0)

    ended = await codex.run()

    run = await session(proxy, codex, provider)
    delegated = [asked for asked in provider.asked if "x-openai-subagent" in asked.request.headers]
    assert (ended.status, codex.files) == (0, [])
    assert [(asked.signatures, asked.told) for asked in delegated] == [(2, False), (3, True)]
    assert (run["steps"], run["tools"]["exec"]["refused"]) == (6, 2)


async def test_a_claude_code_sub_agent_shares_the_tool_budget(guard, claude, provider):
    proxy = await guard("tools: {Bash: {calls: 1}}")
    delegate = call("Agent", description="Make a file", prompt="Make file-2.", subagent_type="general-purpose")

    def script(asked):
        if "x-claude-code-agent-id" in asked.request.headers:
            return Turn("I could not.") if asked.turns else asks(claude.touch("file-2"), thinking="As asked.")
        return [asks(claude.touch("file-1")), asks(delegate), Turn("Done.")][min(asked.turns, 2)]

    provider.script = script

    ended = await claude.run()

    run = await session(proxy, claude, provider)
    assert (ended.status, claude.files) == (0, ["file-1"])
    assert [a.told for a in provider.asked if "x-claude-code-agent-id" in a.request.headers] == [False, True]
    assert run["steps"] == len(provider.asked)


async def test_claude_code_continues_its_trajectory_and_a_compaction_is_no_step(guard, claude, provider):
    proxy = await guard("limits: {steps: 5}")
    provider.play(asks(claude.touch("file-1")), Turn("<summary>I made one file.</summary>"))

    endings = [await claude.run(), await claude.run("/compact", "--continue"), await claude.run("Go on", "--continue")]

    run = await session(proxy, claude, provider)
    assert [ended.status for ended in endings] == [0, 0, 0]
    assert "compaction" in [asked.request.headers["x-claude-code-request-class"] for asked in provider.asked]
    assert run["steps"] == 3
    assert run["tokens"] == {"input": provider.input, "output": provider.output, "cached": 0}


async def test_a_codex_compaction_is_no_step(guard, codex, provider):
    proxy = await guard("limits: {steps: 2}")
    full = {"input_tokens": 900_000, "output_tokens": 20, "total_tokens": 900_020}
    provider.play(asks(codex.touch("file-1"), usage=full), Turn("One file so far."), Turn("I made one."))

    ended = await codex.run()

    run = await session(proxy, codex, provider)
    kinds = [json.loads(asked.request.headers["x-codex-turn-metadata"])["request_kind"] for asked in provider.asked]
    assert (ended.status, kinds) == (0, ["turn", "compaction", "turn"])
    assert (run["outcome"], run["steps"], run["tokens"]["output"]) == ("completed", 2, provider.output)


async def test_codex_meets_a_limit_on_one_tool_at_the_mcp_endpoint(guard, codex, provider, tap):
    async with mcp_server() as (url, ran):
        proxy = await guard("tools: {search_web: {calls: 2}}", upstreams={"docs": {"kind": "mcp", "url": url}})
        searches = [codex.script(f"text(await tools.mcp__docs__search_web({{query: '{q}'}}))") for q in "abc"]
        provider.play(*(asks(search, thinking="Search.") for search in searches), Turn("I found two."))
        trusted = 'required = true\ndefault_tools_approval_mode = "approve"\n'

        ended = await codex.run(config=recipe("One MCP tool in Codex", "toml", tap.url) + trusted)

    run = await session(proxy, codex, provider)
    assert (ended.status, ran) == (0, ["a", "b"])
    assert "[runbrake] budget_exceeded: search_web was not run" in provider.asked[-1].results[-1]
    assert (run["tools"]["search_web"]["calls"], run["tools"]["search_web"]["refused"]) == (2, 1)
