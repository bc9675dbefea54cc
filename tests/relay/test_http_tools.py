"""Budgets at a plain HTTP endpoint."""

import asyncio
import gzip
import json

import aiohttp
import pytest
from aiohttp import web

from tests.support.provider import Turn, asks, call
from tests.support.proxy import KEY

QUOTE = "/partner/v1/quote"


async def test_a_call_over_its_limit_gets_an_observation(start, partner):
    proxy = await start("tools: {call_external_api: {calls: 3}}")

    replies = [await proxy.post(QUOTE, json={"item": n}) for n in range(4)]
    elsewhere = await proxy.post("/partner/v1/status", method="GET")

    assert [reply.status for reply in (*replies, elsewhere)] == [200, 200, 200, 402, 200]
    refusal = await replies[3].json()
    assert refusal["error"] == "budget_exceeded"
    assert refusal["observation"].startswith("[runbrake] budget_exceeded: call_external_api")
    assert {name: use["calls"] for name, use in (await proxy.trajectory())["tools"].items()} == {
        "call_external_api": 3,
        "partner": 1,
    }


async def test_a_call_seen_in_the_reply_and_at_the_endpoint_counts_once(start, provider, partner, style):
    proxy = await start("tools: {call_external_api: {calls: 3}}")
    provider.script = lambda asked: Turn("Done.") if asked.told else asks(call("call_external_api", n=asked.turns))

    async def quote(n):
        return (await proxy.post(QUOTE, json={"not the model's arguments": n})).data.decode()

    assert await proxy.agent(style, tools={"call_external_api": quote}).run() == "Done."
    assert len(partner.requests) == 3
    assert (await proxy.trajectory())["tools"]["call_external_api"] == {"calls": 3, "refused": 1, "cost": "0"}


async def test_a_function_that_calls_an_endpoint_breaks_no_streak_of_its_own(start, provider):
    proxy = await start("loops: {identical: {refuse_at: 3}}")
    provider.script = lambda asked: Turn("Done.") if asked.told else asks(call("get_quote"))

    async def quote():
        return (await proxy.post(f"/partner/{len(provider.asked)}")).data.decode()

    agent = proxy.agent("chat", tools={"get_quote": quote})
    await agent.run()

    assert len(agent.ran) == 2


@pytest.mark.parametrize(
    "path", ["/v1/quote/", "//v1//quote", "/v1/%71uote", "/V1/Quote", "/v1/quote;x=1", "/v1/quote?a=1"]
)
async def test_no_spelling_of_a_route_gets_round_its_budget(start, partner, path):
    proxy = await start("tools: {call_external_api: {calls: 0}}")

    assert (await proxy.post(f"/partner{path}")).status == 402
    assert partner.requests == []


async def test_the_refusal_status_can_be_set_and_refusals_are_bounded(start, partner):
    lenient = {"partner": {"kind": "http", "url": partner.url, "refusal_status": 200}}
    proxy = await start("{limits: {refusals: 2}, tools: {partner: {calls: 0}}}", upstreams=lenient)

    replies = [await proxy.post(QUOTE) for _ in range(4)]

    assert {reply.status for reply in replies} == {200}
    assert [(await reply.json())["error"] for reply in replies] == ["budget_exceeded"] * 2 + ["refusal_limit"] * 2
    assert (
        replies[2].headers["X-Runbrake-Outcome"] == (await replies[2].json())["runbrake"]["outcome"] == "refusal_limit"
    )


async def test_a_notice_never_changes_the_body_and_a_repeat_is_told_what_it_got(start, partner):
    async def answer(_):
        return web.Response(body=gzip.compress("line one\nline twö".encode()), headers={"Content-Encoding": "gzip"})

    partner.answer = answer
    proxy = await start("loops: {identical: {notice_at: 2, refuse_at: 3}}")
    spellings = [("?a=1&b=2", '{"x": 1, "y": 2}'), ("?b=2&a=1", '{"y":2,"x":1}'), ("?a=1&b=2", '{"x":1,"y":2}')]

    first, noticed, refused = [await proxy.post(QUOTE + query, data=body) for query, body in spellings]

    assert first.data == noticed.data == "line one\nline twö".encode()
    assert noticed.headers["X-Runbrake-Notice"].startswith("[runbrake] repeated_call:")
    assert "line one\nline twö" in (await refused.json())["observation"]


@pytest.mark.parametrize(
    ("reported", "charged"), [("0.01", "0.01"), ("0", "0"), ("-5", "0.02"), ("NaN", "0.02"), (None, "0.02")]
)
async def test_a_tool_may_report_its_real_cost(start, partner, reported, charged):
    async def answer(_):
        return web.Response(headers={"X-Tool-Cost": reported} if reported else {})

    partner.answer = answer
    proxy = await start("tools: {call_external_api: {price: 0.02}}")

    await proxy.post(QUOTE)

    run = await proxy.trajectory()
    assert run["cost"] == run["tools"]["call_external_api"]["cost"] == charged


async def test_a_slow_call_is_cut(start, partner):
    partner.answer = lambda _: asyncio.Event().wait()
    proxy = await start("tools: {call_external_api: {timeout: 200ms}}")

    reply = await proxy.post(QUOTE)

    assert (reply.status, (await reply.json())["error"]) == (402, "tool_failed")


async def test_a_reply_that_is_cut_part_way_does_not_look_whole(start, partner, clock):
    async def answer(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"the start")
        await asyncio.Event().wait()

    partner.answer = answer
    proxy = await start("tools: {call_external_api: {timeout: 20s}}")

    async with proxy.http.post(f"{proxy.url}/t/run-1{QUOTE}") as reply:
        clock.advance_with_timers(20)
        with pytest.raises(aiohttp.ClientPayloadError):
            await reply.read()


async def test_a_large_reply_passes_whole(start, partner):
    body = bytes(range(256)) * 20_000

    async def answer(_):
        return web.Response(body=body)

    partner.answer = answer

    assert (await (await start()).post(QUOTE)).data == body


async def test_a_dropped_request_is_not_sent_again(start, partner):
    async def answer(request):
        if len(partner.requests) > 1:
            request.transport.close()
        return web.Response()

    partner.answer = answer
    proxy = await start()

    assert [(await proxy.post(QUOTE, method="DELETE")).status for _ in range(2)] == [200, 502]
    assert len(partner.requests) == 2


async def test_a_redirect_leads_back_through_the_proxy(start, partner):
    async def answer(_):
        return web.Response(status=307, headers={"Location": f"{partner.url}/v2/quote?x=1"})

    partner.answer = answer

    reply = await (await start()).post(f"/t/run-1{QUOTE}")

    assert (reply.status, reply.headers["Location"]) == (307, "/t/run-1/partner/v2/quote?x=1")
    assert len(partner.requests) == 1


async def test_credentials_reach_no_store_log_or_metric(start, partner, provider, tmp_path):
    async def echo(request):
        return web.json_response({"bad key": request.headers["Authorization"], "url": str(request.url)}, status=401)

    partner.answer = echo
    proxy = await start.process("loops: {identical: {refuse_at: 2, stop_at: 3}}")
    await proxy.agent("anthropic").run()
    for _ in range(3):
        await proxy.post(f"{QUOTE}?api_key={KEY}-2", headers={"Authorization": f"Bearer {KEY}"}, json={"password": KEY})

    shown = json.dumps(await proxy.trajectory()) + await proxy.metrics() + "".join(proxy.lines)
    assert "bad key" in shown
    assert KEY not in shown
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("store.db*"))
    assert b"bad key" in stored
    assert KEY.encode() not in stored


async def test_excerpts_can_be_turned_off(start, provider):
    proxy = await start("loops: {identical: {refuse_at: 2}}", trajectories={"excerpts": False})
    provider.play(asks(call("read", path="private-argument")), Turn("Done."))

    await proxy.agent("chat").run()
    await proxy.post(QUOTE)

    shown = json.dumps(await proxy.trajectory())
    assert "private-argument" not in shown
    assert '\\"quote\\"' not in shown


async def test_redirects_without_end_are_still_bounded(start, partner):
    async def answer(_):
        return web.Response(status=307, headers={"Location": "/v1/quote"})

    partner.answer = answer
    proxy = await start("tools: {call_external_api: {calls: 1}}")

    assert [(await proxy.post(QUOTE)).status for _ in range(6)] == [307] * 5 + [402]


async def test_edit_then_test_is_no_loop_although_each_test_is_the_same_request(start, provider, partner):
    proxy = await start("loops: {identical: {refuse_at: 3, stop_at: 5}}")
    provider.play(*(asks(each) for n in range(6) for each in (call("edit", n=n), call("run_tests"))), Turn("Done."))

    async def run_tests():
        return (await proxy.post("/partner/test")).data.decode()

    assert await proxy.agent("chat", tools={"run_tests": run_tests}).run() == "Done."
    assert len(partner.requests) == 6


async def test_a_call_that_was_granted_before_a_stop_finishes(start, provider):
    proxy = await start("limits: {steps: 1}")
    provider.play(asks(call("call_external_api")))
    await proxy.ask()
    await proxy.ask(prompt="A sub-agent's request")

    assert [(await proxy.post(QUOTE)).status for _ in range(2)] == [200, 402]
