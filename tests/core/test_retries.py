"""`retries`, `unknown_tool`, `tool_failed` and `edit_history: false`."""

import asyncio

import pytest
from aiohttp import web
from mcp import Client

from runbrake.core.state.failures import LIFT_SECONDS
from tests.support.agent import ERRORS, stop_in
from tests.support.provider import DROP, Turn, asks, call
from tests.support.proxy import eventually, free_port
from tests.support.styles import ONE_OF_EACH
from tests.support.tools import mcp_server

QUOTE = "/partner/v1/quote"


def failing(status=500, **headers):
    return lambda *_: web.json_response({"error": {"message": "down"}}, status=status, headers=headers)


def awaited(answer):
    async def handle(request):
        return answer(request)

    return handle


async def status_then_a_pause(clock, request):
    reply = await request
    clock.advance(0.06)
    return reply.status


@pytest.mark.parametrize("style", ["chat", "anthropic-stream"])
async def test_three_layers_of_retries_cost_n_plus_one_calls(start, provider, style):
    proxy = await start("limits: {retries: 3}")
    provider.script = failing(**{"retry-after-ms": "1"})
    agent = proxy.agent(style)
    agent.may_retry = True

    for _ in range(3 * 3):  # around the SDK's own three tries
        with pytest.raises(ERRORS) as raised:
            await agent.step()

    assert len(provider.asked) == 4
    assert {key: stop_in(raised.value)[key] for key in ("outcome", "limit", "used")} == {
        "outcome": "retry_limit",
        "limit": 3,
        "used": 3,
    }
    assert (await proxy.trajectory())["steps"] == 0


async def test_a_success_resets_the_count(start, provider):
    proxy = await start("limits: {retries: 1}")
    provider.script = lambda asked: failing()() if len(provider.asked) % 2 else Turn("Done.")

    assert [(await proxy.ask()).status for _ in range(6)] == [500, 200] * 3


async def test_parallel_failures_count_once(start, provider):
    proxy = await start("limits: {retries: 1}")

    async def together(asked):
        await eventually(lambda: len(provider.asked) >= 8)
        return failing()()

    provider.script = together
    await asyncio.gather(*(proxy.ask(prompt=str(n)) for n in range(8)))

    assert [(await proxy.ask()).status for _ in range(2)] == [500, 400]


@pytest.mark.parametrize(("asked_for", "statuses"), [("0.05", [429] * 4), ("30", [429, 429, 400, 400])])
async def test_a_429_is_no_failure_if_it_was_waited_out(start, provider, clock, asked_for, statuses):
    proxy = await start("limits: {retries: 1}")
    provider.script = failing(429, **{"Retry-After": asked_for})

    assert [await status_then_a_pause(clock, proxy.ask()) for _ in range(4)] == statuses


async def test_a_broken_stream_and_a_dead_upstream_are_failures_and_another_upstream_stays_open(start, provider):
    dead = {"anthropic": {"kind": "anthropic", "url": f"http://127.0.0.1:{free_port()}"}}
    proxy = await start("limits: {retries: 0}", upstreams=dead)
    assert [(await proxy.ask("anthropic")).status for _ in range(2)] == [502, 402]

    assert (await proxy.ask("chat")).status == 200
    assert (await proxy.trajectory())["outcome"] == "completed"

    provider.play(Turn("Half of", edit_stream=lambda events: [*events[:2], DROP]))
    assert b"upstream_failed" in (await proxy.ask("chat-stream")).data
    assert (await proxy.ask("chat")).headers["X-Runbrake-Outcome"] == "retry_limit"


async def test_both_lift_by_themselves(start, provider, partner, clock):
    proxy = await start("limits: {retries: 0, refusals: 1000}")
    provider.play(failing()(), Turn("Done."))
    partner.answer = awaited(failing())

    assert [(await proxy.ask()).status for _ in range(2)] == [500, 400]
    assert [(await proxy.post(QUOTE)).status for _ in range(2)] == [500, 402]
    clock.advance(LIFT_SECONDS)

    assert [(await proxy.ask()).status, (await proxy.post(QUOTE)).status] == [200, 500]


async def test_a_failing_endpoint_is_refused_and_the_refusal_limit_blames_it(start, partner):
    proxy = await start("limits: {retries: 2, refusals: 2}")
    partner.answer = awaited(failing(503))

    replies = [await proxy.post(QUOTE, json={"item": n}) for n in range(6)]

    assert [reply.status for reply in replies] == [503] * 3 + [402] * 3
    assert (await replies[3].json())["observation"].startswith("[runbrake] tool_failed: call_external_api was not run")
    assert [reply.headers.get("X-Runbrake-Outcome") for reply in replies[4:]] == [None, "tool_failed"]


async def test_a_client_error_closes_only_the_call_that_caused_it(start, partner):
    proxy = await start("limits: {retries: 1}")
    partner.answer = awaited(failing(404))

    assert [(await proxy.post(QUOTE, json=item)).status for item in (1, 2, 3, 3, 3, 4)] == [404] * 4 + [402, 404]


async def test_a_call_granted_in_a_reply_is_refused_at_a_failing_endpoint_and_not_charged(start, provider, partner):
    proxy = await start("{limits: {retries: 0}, tools: {call_external_api: {price: 1}}}")
    partner.answer = awaited(failing())
    provider.script = lambda asked: Turn("Down.") if asked.told else asks(call("call_external_api", n=asked.turns))

    async def quote(n):
        return (await proxy.post(QUOTE, json=n)).data.decode()

    assert await proxy.agent("chat", tools={"call_external_api": quote}).run() == "Down."
    assert (await proxy.trajectory())["tools"]["call_external_api"] == {"calls": 1, "refused": 1, "cost": "1"}


async def test_an_mcp_tool_that_keeps_raising_is_refused(start):
    url, _ = await start.stack.enter_async_context(mcp_server())
    proxy = await start("limits: {retries: 1}", upstreams={"docs": {"kind": "mcp", "url": url}})

    async with Client(f"{proxy.url}/t/run-1/docs") as client:
        texts = [(await client.call_tool("absent", {"n": n})).content[0].text for n in range(3)]
        assert not (await client.call_tool("forecast")).is_error

    assert [text.startswith("[runbrake] tool_failed:") for text in texts] == [False, False, True]


@pytest.mark.parametrize(("marked", "outcome"), [(True, "tool_failed"), (False, "repeated_call")])
async def test_tool_failed_comes_from_a_typed_field_and_never_from_wording(start, provider, marked, outcome):
    proxy = await start("loops: {identical: {stop_at: 4}}")
    provider.script = lambda asked: asks(call("read"))
    agent = proxy.agent("anthropic", tools={"read": lambda: "Error: it failed"})

    with pytest.raises(ERRORS, match=outcome):
        while True:
            await agent.use_tools((await agent.step())[1])
            agent.messages[-1]["content"][0]["is_error"] = marked


async def test_a_tool_that_was_not_offered_is_refused_with_the_ones_that_are(start, provider, style):
    proxy = await start("unknown_tool: refuse")
    provider.play(asks(call("serch_web"), thinking="Hm."), asks(call("search_web")), Turn("Done."))
    agent = proxy.agent(style)

    assert await agent.run() == "Done."
    assert agent.ran == [("search_web", {})]
    assert provider.asked[-1].results[0].startswith("[runbrake] unknown_tool: serch_web was not run")
    assert "the tools are: search_web" in provider.asked[-1].results[0]


@pytest.mark.parametrize("style", ONE_OF_EACH)
async def test_or_it_stops_the_trajectory(start, provider, style):
    proxy = await start("unknown_tool: stop")
    provider.play(asks(call("search_web"), call("invented")))
    agent = proxy.agent(style)

    with pytest.raises(ERRORS, match="unknown_tool"):
        await agent.run()
    assert (agent.ran, (await proxy.trajectory())["outcome"]) == ([], "unknown_tool")


@pytest.mark.parametrize(
    "tools",
    [
        [{"type": "namespace", "name": "crm", "description": "", "tools": [{"type": "function", "name": "lookup"}]}],
        [{"type": "tool_search"}],
    ],
    ids=["in a namespace", "found by search"],
)
async def test_a_tool_may_be_offered_in_other_ways(start, provider, tools):
    proxy = await start("unknown_tool: stop")
    provider.play(asks(call("lookup")))

    assert (await proxy.ask("responses", tools=tools)).status == 200


@pytest.mark.parametrize("style", ONE_OF_EACH)
@pytest.mark.parametrize(
    ("rule", "outcome"),
    [("tools: {search_web: {calls: 2, max_result_bytes: 200}}", "refusal_limit"), ("", "repeated_call")],
)
async def test_without_history_edits_a_notice_is_recorded_and_a_refusal_is_a_stop(
    start, provider, style, rule, outcome
):
    proxy = await start(
        f"edit_history: false\nannounce: true\nloops: {{identical: {{notice_at: 2, refuse_at: 3}}}}\n{rule}"
    )
    provider.script = lambda asked: asks(call("search_web"))

    with pytest.raises(ERRORS, match=f"{outcome}.*edit_history"):
        await proxy.agent(style, tools={"search_web": lambda: "x" * 500}).run()

    assert [b"[runbrake]" in asked.raw for asked in provider.asked] == [False] * 3
    assert await proxy.metric("runbrake_notices_total", code="repeated_call") == 1


async def test_an_opening_request_with_no_id_is_bounded_too_and_later_runs_are_their_own(start, provider):
    proxy = await start("limits: {retries: 2}")
    provider.script = failing()
    assert [(await proxy.ask(trajectory=None)).status for _ in range(6)] == [500] * 3 + [400] * 3

    provider.play(Turn("Done."))
    assert len({(await proxy.ask(trajectory=None, prompt="Hi")).headers["X-Trajectory-Id"] for _ in range(2)}) == 2


async def test_a_request_that_its_client_keeps_giving_up_on_is_bounded(start, provider):
    proxy = await start("limits: {retries: 1}")
    provider.script = lambda asked: asyncio.sleep(60) if "Hello" in asked.said else Turn("Done.")

    for tries in (1, 2):
        request = asyncio.create_task(proxy.ask())
        await eventually(lambda tries=tries: len(provider.asked) == tries)
        request.cancel()
        await proxy.settled()

    assert [(await proxy.ask(prompt=prompt)).status for prompt in ("Hello", "Another")] == [400, 200]


async def test_a_tools_429_is_no_failure_if_it_was_waited_out(start, partner, clock):
    proxy = await start("limits: {retries: 0}")
    partner.answer = awaited(failing(429, **{"Retry-After": "0.05"}))

    assert [await status_then_a_pause(clock, proxy.post(QUOTE)) for _ in range(3)] == [429] * 3
