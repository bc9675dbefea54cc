"""Budgets on tools that run inside the agent: withhold, ask again, splice."""

import json

import pytest
from aiohttp import web

from tests.support.agent import ERRORS
from tests.support.provider import Turn, asks, call
from tests.support.styles import WITH_HISTORY, mostly_slow

SIGNED_TURNS = {"chat": 0, "anthropic": 5, "responses": 5, "gemini": 4, "bedrock": 5}
"""Of four searches and an answer. Chat Completions signs nothing, and Gemini signs only calls."""


def searches_until_told(asked):
    if asked.told or "Thanks." in asked.said:
        return Turn("Here is what I found.", thinking="Time to answer.")
    return asks(call("search_web", query=f"try {asked.turns}"), text="Let me look.", thinking="One more.")


async def test_a_search_runs_exactly_three_times_and_the_model_finishes(start, provider, style):
    proxy = await start("tools: {search_web: {calls: 3}}")
    provider.script = searches_until_told
    agent = proxy.agent(style)

    assert (await agent.run()).endswith("Here is what I found.")
    await agent.run(say="Thanks.")

    assert len(agent.ran) == 3
    observation = provider.asked[4].results[-1]
    assert observation.startswith("[runbrake] budget_exceeded: search_web")
    assert "limit 3 calls, used 3" in observation
    assert "say that the task cannot be done" in observation
    assert "[runbrake]" not in str(agent.messages)
    assert provider.asked[-1].signatures == SIGNED_TURNS[agent.format]
    provider.assert_history_only_grew()
    assert (await proxy.trajectory())["tools"]["search_web"] == {"calls": 3, "refused": 1, "cost": "0"}
    assert await proxy.metric("runbrake_tool_calls_total", policy="test", tool="search_web", verdict="refused") == 1


@mostly_slow("anthropic-stream")
async def test_the_budget_and_the_signatures_survive_kill_9_after_each_reply(start, provider, style):
    proxy = await start.process("{announce: true, tools: {search_web: {calls: 3}}}")
    provider.script = searches_until_told
    agent = proxy.agent(style)

    await agent.run(between_steps=proxy.crash_and_restart)
    await agent.run(say="Thanks.")

    assert len(agent.ran) == 3
    assert len(provider.asked) == 6
    assert provider.asked[-1].signatures == SIGNED_TURNS[agent.format]
    provider.assert_history_only_grew()


async def test_three_parallel_calls_with_room_for_one(start, provider, style):
    proxy = await start("{limits: {refusals: 1}, tools: {search_web: {calls: 1}}}")
    provider.play(asks(*(call("search_web", query=query) for query in "abc"), thinking="All at once."), Turn("Done."))
    agent = proxy.agent(style)

    await agent.run()

    assert agent.ran == [("search_web", {"query": "a"})]
    ran, *refused = provider.asked[1].results
    assert ran == 'result for {"query": "a"}'
    assert [text.split(":")[0] for text in refused] == ["[runbrake] budget_exceeded"] * 2


async def test_a_refused_call_keeps_its_place_in_the_batch(start, provider, style):
    proxy = await start("tools: {'delete_*': {calls: 0}, delete_draft: {calls: 5}}")
    names = ["delete_user", "read", "delete_all", "delete_draft"]
    provider.play(asks(*map(call, names), text="Tidying up."), Turn("Done."))
    agent = proxy.agent(style)

    await agent.run()

    assert [name for name, _ in agent.ran] == ["read", "delete_draft"]
    assert [text.startswith("[runbrake]") for text in provider.asked[1].results] == [True, False, True, False]


async def test_a_reask_may_call_another_tool(start, provider, style):
    proxy = await start("tools: {search_web: {calls: 0}}")
    provider.play(
        asks(call("search_web"), text="Searching.", thinking="First."),
        asks(call("search_web", again=True), thinking="Second."),
        asks(call("search_web", last=True), call("read", page=1), text="Reading.", thinking="Third."),
        Turn("Done.", thinking="Fourth."),
    )
    agent = proxy.agent(style)

    assert await agent.run() == "Done."
    assert agent.ran == [("read", {"page": 1})]
    provider.assert_history_only_grew()


async def test_thinking_and_unknown_fields_survive_a_rebuilt_reply(start, provider, style):
    proxy = await start("tools: {forbidden: {calls: 0}}")
    provider.play(
        asks(call("forbidden"), call("read", page=1), thinking="Let me think.", extra={"novel": {"x": 1}}),
        Turn("Done."),
    )
    agent = proxy.agent(style)

    await agent.run()

    # The Gemini SDK and boto3 drop a field that they do not know, so there it is runbrake that puts it back.
    for seen in [provider.asked[1].history, *([] if agent.format in ("gemini", "bedrock") else [agent.messages])]:
        assert '"novel": {"x": 1}' in json.dumps(seen)
        assert "Let me think." in json.dumps(seen)
    assert provider.asked[1].signatures == (agent.format != "chat")


async def test_the_client_is_told_the_last_input_and_the_summed_output(start, provider, style):
    proxy = await start("tools: {search_web: {calls: 0}}")
    provider.play(asks(call("search_web"), output=30), Turn("Done.", output=12))
    agent = proxy.agent(style, **({"stream_options": {"include_usage": True}} if style == "chat-stream" else {}))

    await agent.run()

    reply = agent.replies[0] if agent.format == "bedrock" else agent.replies[0].model_dump()
    usage = reply.get("usage") or reply["usage_metadata"]
    names = {"chat": ("prompt_tokens", "completion_tokens"), "gemini": ("prompt_token_count", "candidates_token_count")}
    names["bedrock"] = ("inputTokens", "outputTokens")
    told = tuple(usage[name] for name in names.get(agent.format, ("input_tokens", "output_tokens")))
    assert told == (provider.asked[1].tokens, 42)


@pytest.mark.parametrize(
    ("policy", "runs", "says"),
    [
        ("limits: {tool_calls: 2}", 2, "the budget for all tools is spent (limit 2 calls, used 2)"),
        ("tools: {search_web: {price: 0.02, cost: 0.07}}", 3, "cost limit 0.07, used 0.06, and a call needs 0.02"),
        ("tools: {search_web: {cost_per_call: 0.05, cost: 0.10}}", 2, "cost limit 0.1, used 0.1"),
        ("tools: {search_web: {price: 0.06, cost_per_call: 0.05}}", 0, "limit 0.05 a call, and one costs 0.06"),
        ("{limits: {cost: 5}, tools: {search_web: {price: 2}}}", 2, "the task's budget does not cover it"),
    ],
)
async def test_each_budget_refuses_the_call_that_would_pass_it(start, provider, policy, runs, says):
    proxy = await start(policy)
    provider.script = searches_until_told
    agent = proxy.agent("chat")

    await agent.run()

    assert len(agent.ran) == runs
    assert says in provider.asked[-1].results[-1]


async def test_each_tool_under_a_glob_has_its_own_count_and_no_client_prefix(start, provider):
    proxy = await start("tools: {'get_*': {calls: 1}}")
    provider.play(asks(call("mcp__docs__get_a"), call("get_b"), call("get_a", other=1)), Turn("Done."))

    await proxy.agent("chat").run()

    tools = (await proxy.trajectory())["tools"]
    assert {name: (use["calls"], use["refused"]) for name, use in tools.items()} == {"get_a": (1, 1), "get_b": (1, 0)}


@pytest.mark.parametrize("style", WITH_HISTORY)
async def test_the_grants_of_a_lost_reply_are_released(start, provider, style):
    proxy = await start("{tools: {search_web: {calls: 1, price: 1}}, loops: {identical: {refuse_at: 2}}}")
    provider.script = lambda asked: Turn("Done.") if asked.results else asks(call("search_web", query="a"))
    agent = proxy.agent(style)

    await agent.step()
    agent.messages.pop()
    await agent.run()

    assert len(agent.ran) == 1
    assert (await proxy.trajectory())["tools"]["search_web"] == {"calls": 1, "refused": 0, "cost": "1"}


async def test_a_run_started_again_does_not_get_back_calls_that_ran(start, provider):
    proxy = await start("tools: {search_web: {calls: 1}}")
    provider.script = lambda asked: Turn("Done.") if asked.results else asks(call("search_web"))
    first, second = proxy.agent("chat"), proxy.agent("chat")

    await first.run()
    await second.run()

    assert (len(first.ran), len(second.ran)) == (1, 0)


@mostly_slow("chat", "responses-stream")
async def test_a_reask_that_fails_is_tried_again(start, provider, style):
    proxy = await start("tools: {search_web: {calls: 0}}")
    provider.play(
        asks(call("search_web")), web.json_response({"error": {"message": "busy"}}, status=529), Turn("Done.")
    )
    agent = proxy.agent(style)

    assert await agent.run() == "Done."
    assert len(agent.responses) == 1
    assert (await proxy.trajectory())["steps"] == 2


async def test_a_rejected_reask_reaches_the_agent_in_the_upstreams_words(start, provider, style):
    proxy = await start("tools: {search_web: {calls: 0}}")
    error = {"message": "prompt is too long"}
    too_long = web.json_response(error if "bedrock" in style else {"type": "error", "error": error}, status=400)
    provider.play(asks(call("search_web"), text="Looking."), too_long)

    with pytest.raises(ERRORS, match="prompt is too long"):
        await proxy.agent(style).run()


@pytest.mark.parametrize("fields", [{"n": 2, "tools": [{"type": "function"}]}, {"functions": [{"name": "search_web"}]}])
async def test_a_request_whose_calls_could_not_be_judged_is_refused(start, provider, fields):
    guarded, unguarded = await start("tools: {search_web: {calls: 3}}"), await start("limits: {steps: 3}")

    refused = await guarded.ask(**fields)

    assert (refused.status, (await refused.json())["error"]["code"]) == (400, "unenforceable")
    assert provider.asked == []
    assert (await unguarded.ask(**fields)).status == 200


@pytest.mark.parametrize("style", WITH_HISTORY)
async def test_an_agent_with_a_short_memory_does_not_look_like_a_resend(start, provider, style):
    proxy = await start("{limits: {steps: 30}, tools: {search_web: {calls: 3}}}")
    provider.script = lambda asked: Turn("Done.") if asked.told else asks(call("search_web", "call_0"))
    agent = proxy.agent(style)

    while calls := (await agent.step())[1]:
        await agent.use_tools(calls)
        del agent.messages[1:-2]

    assert len(agent.ran) == 3


async def test_workers_that_share_a_prompt_are_believed_only_a_few_times_and_then_counted(start, provider):
    proxy = await start("{limits: {refusals: 50}, tools: {search_web: {calls: 3}}}")
    provider.script = lambda asked: Turn("Done.") if asked.results else asks(call("search_web"))
    workers = [proxy.agent("chat") for _ in range(10)]

    granted = [(await worker.step())[1] for worker in workers]
    for worker, calls in zip(workers, granted, strict=True):
        if calls:
            await worker.use_tools(calls)
            await worker.run()

    assert sum(map(len, granted)) == (await proxy.trajectory())["tools"]["search_web"]["calls"] == 6
