"""Agents that name no trajectory."""

import asyncio
import json
import random
import re
from collections import Counter

import pytest
from mcp import Client

from runbrake.store.urls import open_store
from tests.support.agent import ERRORS
from tests.support.provider import Turn, asks, call
from tests.support.styles import ONE_OF_EACH
from tests.support.tools import mcp_server

RANDOM_ID = "call_9fK2xQ7LmZ4pW8rT1vB6nD3s"


def ids_of(*agents):
    return [{response.headers["X-Trajectory-Id"] for response in agent.responses} for agent in agents]


def after(*turns, prompt="Hi", system="Be brief."):
    roles = ["user", "assistant"]
    return [{"role": "system", "content": system}] + [
        {"role": roles[n % 2], "content": t} for n, t in enumerate([prompt, *turns])
    ]


async def joined(proxy, headers=None, **fields):
    return (await proxy.ask("chat", None, headers, **fields)).headers["X-Trajectory-Id"]


async def test_a_run_is_bounded_and_its_hidden_turns_restored(start, provider, style):
    proxy = await start("{limits: {steps: 6}, tools: {search_web: {calls: 2}}}")
    provider.script = lambda asked: asks(
        call("read" if asked.turns > 2 else "search_web", n=asked.turns), thinking="Hm."
    )
    agent = proxy.agent(style, None)

    for _ in range(2):  # the stop holds
        with pytest.raises(ERRORS, match="step_limit"):
            await agent.run()

    assert [name for name, _ in agent.ran] == ["search_web"] * 2 + ["read"] * 3
    assert len(ids_of(agent)[0]) == 1
    provider.assert_history_only_grew()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "style", "call_id"),
    [
        ("standalone", "chat", "call_0"),
        ("cluster", "anthropic", RANDOM_ID),
        ("sqlite", "gemini", ""),
    ],
)
async def test_100_twin_conversations_on_two_replicas_are_100_trajectories(
    start, store_url, provider, tmp_path, kind, style, call_id
):
    flags = {"store": store_url(kind), "tenant": tmp_path.name}
    replicas = [await start("loops: {identical: {notice_at: 2, refuse_at: 3}}", flags) for _ in range(2)]
    provider.script = lambda asked: (
        Turn("Done.") if len(asked.results) > 2 else asks(call("read", call_id), signature="same")
    )
    runs = []
    for n in range(100):
        runs.append([each.agent(style, None, tools={"read": lambda n=n: f"secret-{n}."}) for each in replicas])
        await asyncio.sleep(0)  # the replicas share this loop, and 200 clients take long to build

    at_once = asyncio.Semaphore(4)

    async def advance(number, step):
        runs[number][1].messages = runs[number][0].messages
        agent = runs[number][(number + step) % 2]
        async with at_once:
            _, calls = await agent.step()
        if calls:
            await agent.use_tools(calls)

    for step in range(3):
        await asyncio.gather(*(advance(number, step) for number in random.Random(step).sample(range(100), 100)))

    def served(agent):
        return [each.headers["X-Trajectory-Id"] for each in agent.responses]

    # Until their first results differ the runs are word for word the same, so any may take any other's first step.
    later = [{*served(agents[n % 2])[1:], *served(agents[1 - n % 2])} for n, agents in enumerate(runs)]
    assert {len(ids) for ids in later} == {1}
    assert len(set.union(*later)) == 100
    assert {(await replicas[0].trajectory(each))["steps"] for each in set.union(*later)} == {4}
    assert max(len(set(re.findall(r"secret-\d+\.", json.dumps(asked.history)))) for asked in provider.asked) == 1


async def test_two_runs_of_one_prompt_are_two_trajectories(start, provider, style):
    proxy = await start("limits: {steps: 2}")
    provider.script = lambda asked: Turn("Done.") if asked.results else asks(call("read", "call_0"))
    agents = [proxy.agent(style, None) for _ in range(2)]

    assert [await agent.run() for agent in agents] == ["Done."] * 2
    assert len(set.union(*ids_of(*agents))) == 2


@pytest.mark.parametrize(
    ("headers", "messages"),
    [
        ({"Authorization": "Bearer another-fake-key"}, after("Done.", "More")),
        ({}, after("Done.", "More", system="You serve another customer.")),
        ({}, after("Done.", "More", prompt="Another question")),
        (
            {},
            after(
                "Done.",
                "More",
                prompt=[{"type": "text", "text": "Hi"}, {"type": "image_url", "image_url": {"url": "data:,"}}],
            ),
        ),
    ],
    ids=["credential", "system-prompt", "prompt", "image"],
)
async def test_a_short_reply_is_no_evidence(start, logged, headers, messages):
    proxy = await start()
    first = await joined(proxy, messages=after())

    assert await joined(proxy, headers, messages=messages) != first
    assert await joined(proxy, messages=after("Done.", "More")) == first
    assert len(logged("request_without_trajectory_id")) == 1
    assert await proxy.metric("runbrake_unidentified_requests_total", result="lost") == 1


async def test_a_stock_opening_joins_one_conversation_and_a_longer_one_may_branch(start):
    proxy = await start()
    first = await joined(proxy, messages=after())

    assert [await joined(proxy, messages=after("Done.", text)) == first for text in ("Mine", "Theirs", "Mine")] == [
        True,
        False,
        True,
    ]
    assert [await joined(proxy, messages=after("Done.", "Mine", "Done.", text)) for text in ("A", "B")] == [first] * 2


@pytest.mark.parametrize(("call_id", "joins"), [(RANDOM_ID, True), ("functions.getCustomerAccountDetails:0", False)])
async def test_only_a_random_id_outlasts_a_system_prompt_that_changes(start, provider, call_id, joins):
    proxy = await start()
    provider.play(asks(call("read", call_id)), Turn("Done."))
    agent = proxy.agent("chat", None)
    agent.messages = after(system="It is 12:00.")

    await agent.use_tools((await agent.step())[1])
    agent.messages[0]["content"] = "It is 12:01."
    await agent.run()

    assert (len(ids_of(agent)[0]) == 1) == joins


async def test_a_tool_request_joins_the_trajectory_that_holds_its_grant(start, provider, partner):
    url, ran = await start.stack.enter_async_context(mcp_server())
    proxy = await start("tools: {'*': {calls: 1}}", upstreams={"docs": {"kind": "mcp", "url": url}})
    provider.play(asks(call("search_web", query="a"), call("call_external_api")), Turn("Done."))

    async def search(query):
        return (await client.call_tool("search_web", {"query": query})).content[0].text

    async def quote():
        return (await proxy.post("/partner/v1/quote", None)).headers["X-Trajectory-Id"]

    async with Client(f"{proxy.url}/docs") as client:
        await proxy.agent("chat", "named", tools={"search_web": search, "call_external_api": quote}).run()

    assert (ran, provider.asked[-1].results[-1]) == (["a"], "named")
    assert Counter(event["type"] for event in (await proxy.trajectory("named"))["events"])["call_claimed"] == 2
    assert await quote() != "named"


async def test_under_inference_an_observation_quotes_only_the_request_at_hand(start, provider, partner):
    proxy = await start("loops: {identical: {refuse_at: 2}}")
    provider.play(asks(call("call_external_api")), asks(call("call_external_api")), Turn("Done."))

    async def quote():
        await proxy.post("/partner/v1/quote", None)
        return "what the agent made of it"

    await proxy.agent("chat", None, tools={"call_external_api": quote}).run()

    assert "what the agent made of it" in provider.asked[-1].results[-1]
    assert "quote" not in provider.asked[-1].results[-1]


@pytest.mark.parametrize(
    "headers",
    [
        {"X-Claude-Code-Session-Id": "run 7"},
        {"session-id": "run 7", "thread-id": "a-sub-agent"},
        {"x-litellm-trace-id": "run 7"},
        {"x-opencode-session-id": "run 7"},
        {"baggage": "user=1, trajectory.id=run%207;ttl=1,other=2"},
    ],
    ids=lambda headers: next(iter(headers)),
)
async def test_a_clients_own_id_names_the_run_and_still_goes_upstream(start, provider, headers):
    proxy = await start(trajectories={"missing": "reject"})

    assert await joined(proxy, headers) == "run 7"
    assert (await proxy.ask("chat", "ours", headers)).headers["X-Trajectory-Id"] == "ours"
    assert all(provider.asked[0].request.headers[name] == value for name, value in headers.items())


@pytest.mark.parametrize(
    "label",
    [
        {"x-claude-code-request-class": "auxiliary"},
        {"x-claude-code-request-class": "compaction"},
        {"x-codex-turn-metadata": '{"request_kind": "compaction"}'},
        {"x-codex-turn-metadata": '{"request_kind": "turn", "thread_source": "thread_title"}'},
    ],
)
async def test_a_title_or_a_compaction_is_charged_and_is_no_step_and_no_answer(start, provider, label):
    proxy = await start("limits: {steps: 1}")
    provider.play(asks(call("read")), Turn("A title"))
    await proxy.ask()

    assert (await proxy.ask(headers=label, prompt="Name this")).status == 200
    run = await proxy.trajectory()
    assert (run["steps"], run["state"], run["tokens"]["output"]) == (1, "active", provider.output)


@pytest.mark.parametrize("header", ["x-claude-code-agent-id", "thread-id"])
async def test_sub_agents_share_budgets_and_each_has_its_own_loop_count(start, provider, header):
    proxy = await start("loops: {identical: {stop_at: 3}}")
    provider.script = lambda asked: Turn("Done.") if "answer" in asked.said else asks(call("read"))

    async def step(agent, prompt):
        return (await proxy.ask(headers={"session-id": "main", header: agent}, prompt=prompt)).status

    assert [await step(agent, f"{agent} {n}") for n in range(2) for agent in "abc"] == [200] * 6
    assert (await step("a", "answer"), (await proxy.trajectory())["state"]) == (200, "active")
    assert await step("b", "b again") == 400


@pytest.mark.slow
@pytest.mark.parametrize(
    ("style", "trajectory", "questions"), [("chat", "run-1", 40), *((s, None, 5) for s in ONE_OF_EACH)]
)
async def test_a_long_chat_lives_under_scope_turn_and_a_runaway_in_one_turn_is_stopped(
    start, provider, style, trajectory, questions
):
    proxy = await start(
        "{scope: turn, limits: {steps: 12}, tools: {search_web: {calls: 1}}, "
        "loops: {identical: {within: trajectory, stop_at: 4}}}"
    )
    agent, script = (
        proxy.agent(style, trajectory),
        [asks(call("search_web"), thinking="Hm."), asks(call("search_web")), Turn("Done.")],
    )

    for number in range(questions):
        provider.play(*script)
        await agent.run(say=f"Question {number}" if number else None)
    assert len(agent.ran) == questions

    provider.script = lambda asked: asks(call("read", n=asked.turns))
    for say in ("Go wild.", None):  # the stop holds until the user speaks
        with pytest.raises(ERRORS, match="step_limit"):
            await agent.run(say)
    provider.play(Turn("Sorry."))

    assert await agent.run(say="Stop that.") == "Sorry."
    [name] = ids_of(agent)[0]
    run = await proxy.trajectory(name)
    assert (run["steps"], run["outcome"], run["tools"]["search_web"]["calls"]) == (
        questions * 3 + 12 + 1,
        "completed",
        questions,
    )
    assert run["tokens"]["input"] == provider.input


async def test_under_scope_turn_the_clock_starts_afresh_and_the_same_message_sent_again_does_not(start, clock):
    proxy = await start("{scope: turn, limits: {steps: 1, duration: 1m}}")
    await proxy.ask(prompt="One")
    clock.advance(60)

    assert [(await proxy.ask(prompt=text)).status for text in ("Two", "Two", "Two", "Three")] == [200, 400, 400, 200]


async def test_under_scope_turn_an_answer_that_its_own_cap_cut_short_ends_a_turn(start, provider):
    agent = (await start("{scope: turn, limits: {steps: 1}}")).agent("anthropic", max_tokens=10)

    for number in range(3):
        await agent.run(say=f"Question {number}")

    assert [reply.stop_reason for reply in agent.replies] == ["max_tokens"] * 3


@pytest.mark.parametrize("key", ["user", "cachedContent"])
async def test_another_end_user_or_stored_context_is_another_conversation(start, key):
    proxy = await start()
    hers, his = [await joined(proxy, messages=after(), **{key: name}) for name in ("ann", "bo")]

    assert await joined(proxy, messages=after("Done.", "More"), **{key: "ann"}) == hers != his


async def test_users_who_start_from_one_stored_response_are_apart(start, provider):
    proxy = await start()
    primed = (await (await proxy.ask("responses", None)).json())["id"]

    replies = [await proxy.ask("responses", None, prompt=name, previous_response_id=primed) for name in "abc"]

    assert len({reply.headers["X-Trajectory-Id"] for reply in replies}) == 3


async def test_a_branch_from_a_spliced_response_keeps_its_edit(start, provider):
    proxy = await start("tools: {search_web: {calls: 0}}")
    provider.play(asks(call("search_web")), Turn("Done."))
    agent = proxy.agent("responses-chained-stream", None)
    await agent.run()

    for text in ("Thanks.", "No, again."):
        await agent.client.responses.create(model="test-model", input=text, previous_response_id=agent.replies[0].id)

    assert [asked.told for asked in provider.asked[-2:]] == [True, True]


@pytest.mark.parametrize("trajectory", ["named", None])
async def test_the_result_of_an_inferred_tool_request_is_not_stored(start, provider, partner, trajectory):
    proxy = await start("loops: {identical: {within: trajectory, refuse_at: 2}}")
    provider.play(asks(call("call_external_api")))
    first = await proxy.ask("responses", trajectory)

    await proxy.post("/partner/v1/quote", None)

    run = await proxy.trajectory(first.headers["X-Trajectory-Id"])
    assert [event.get("result") for event in run["events"] if event["type"] == "call_settled"] == [None]


async def test_a_run_with_no_id_is_followed_for_as_long_as_it_is_open_however_short_keep_is(start, provider, clock):
    proxy = await start("limits: {steps: 2}", trajectories={"keep": "1s", "idle": "15m"})
    provider.script = lambda asked: asks(call("read", page=len(asked.results)))
    store = await open_store(start.store, "default")
    agent = proxy.agent("chat", None)
    for _ in range(2):
        await agent.use_tools((await agent.step())[1])
        clock.advance(600)
        await store.prune(clock())
    await store.close()

    with pytest.raises(Exception, match="step_limit"):
        await agent.step()
