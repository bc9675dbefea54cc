"""Budgets at an MCP endpoint, between the real client and the real server."""

import asyncio
import json

import pytest
from aiohttp import web
from mcp import Client

from tests.support.provider import Turn, asks, call
from tests.support.proxy import eventually, free_port
from tests.support.tools import mcp_server

REVISIONS = {
    "stateless-revision": ("2026-07-28", {}),
    "session-streamed": ("legacy", {}),
    "session-json": ("legacy", {"json_response": True}),
}


@pytest.fixture(params=REVISIONS)
def revision(request):
    return REVISIONS[request.param]


@pytest.fixture
def connect(start):
    async def connect(policy, revision=REVISIONS["stateless-revision"]):
        mode, options = revision
        url, ran = await start.stack.enter_async_context(mcp_server(**options))
        proxy = await start(policy, upstreams={"docs": {"kind": "mcp", "url": url}})
        return proxy, Client(f"{proxy.url}/t/run-1/docs", mode=mode), ran

    return connect


def text(result):
    return "\n".join(part.text for part in result.content)


def rpc(number, name, **params):
    return {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": {"name": name, **params}}


async def test_a_call_over_its_limit_is_a_tool_error_and_listing_still_works(connect, revision):
    proxy, client, ran = await connect("tools: {search_web: {calls: 3}, forecast: {calls: 0}}", revision)

    async with client:
        results = [await client.call_tool("search_web", {"query": str(n)}) for n in range(4)]
        assert "forecast" in [tool.name for tool in (await client.list_tools()).tools]
        with_a_schema = await client.call_tool("forecast")

    assert ran == ["0", "1", "2"]
    assert [result.is_error for result in (*results, with_a_schema)] == [False, False, False, True, True]
    assert text(results[3]).startswith("[runbrake] budget_exceeded: search_web")
    assert (await proxy.trajectory())["tools"]["search_web"] == {"calls": 3, "refused": 1, "cost": "0"}


async def test_a_call_seen_in_the_reply_and_at_the_endpoint_counts_once(connect, provider, style):
    proxy, client, ran = await connect("tools: {search_web: {calls: 3, price: 0.01}}")
    name = "mcp__docs__search_web"
    provider.script = lambda asked: (
        Turn("Done.") if asked.told else asks(call(name, query=str(asked.turns)), thinking="Hm.")
    )

    async def search(query):
        return text(await client.call_tool("search_web", {"query": query}))

    async with client:
        assert await proxy.agent(style, tools={name: search}).run() == "Done."

    assert ran == ["0", "1", "2"]
    assert (await proxy.trajectory())["tools"] == {"search_web": {"calls": 3, "refused": 1, "cost": "0.03"}}


async def test_a_grant_whose_result_the_model_has_seen_cannot_be_claimed(connect, provider):
    proxy, client, ran = await connect("tools: {search_web: {calls: 1}}")
    provider.play(asks(call("search_web", query="a")), Turn("Done."))
    await proxy.agent("chat").run()

    async with client:
        assert (await client.call_tool("search_web", {"query": "a"})).is_error
    assert ran == []


async def test_a_call_claims_the_grant_with_its_id_before_an_older_one(connect, provider):
    proxy, client, _ = await connect("")
    provider.play(asks(call("search_web", "toolu_1", query="a"), call("search_web", "toolu_2", query="a")))
    await proxy.agent("anthropic").step()

    async with client:
        await client.call_tool("search_web", {"query": "a"}, meta={"claudecode/toolUseId": "toolu_2"})

    events = (await proxy.trajectory())["events"]
    grants = {event["call_id"]: event["grant"] for event in events if event["type"] == "call_granted"}
    assert [event["grant"] for event in events if event["type"] == "call_claimed"] == [grants["toolu_2"]]


async def test_a_repeat_climbs_from_notice_to_refusal_to_stop(connect, revision):
    proxy, client, ran = await connect("loops: {identical: {notice_at: 2, refuse_at: 3, stop_at: 4}}", revision)

    async with client:
        first, noticed, refused, stopped = [await client.call_tool("search_web", {"query": "same"}) for _ in range(4)]
        later = await client.call_tool("forecast")

    assert (text(first), len(ran)) == ("pages about same", 2)
    assert not noticed.is_error
    assert text(noticed).startswith("pages about same\n[runbrake] repeated_call:")
    assert "pages about same" in text(refused)
    assert text(stopped) == text(later)
    assert text(stopped).startswith("[runbrake] repeated_call: policy 'test' stopped")
    assert (await proxy.trajectory())["outcome"] == "repeated_call"


async def test_a_call_found_too_dear_is_charged_and_closes_the_tool(connect, revision):
    proxy, client, _ = await connect("tools: {quote: {cost_per_call: 0.05}}", revision)

    async with client:
        results = [await client.call_tool("quote", {"cost": cost}) for cost in ("0.01", "0.08", "0.01")]

    assert [result.is_error for result in results] == [False, False, True]
    assert (await proxy.trajectory())["cost"] == "0.09"


async def hang_for(seconds, client, ran, clock):
    """Call the tool that never answers, let the time pass once it is running, and return the result."""
    calling = asyncio.create_task(client.call_tool("hang"))
    await eventually(lambda: ran == ["hang"])
    clock.advance_with_timers(seconds)
    return await calling


async def test_a_slow_call_is_cut_and_cancelled(connect, revision, clock):
    proxy, client, ran = await connect("tools: {hang: {timeout: 20s}}", revision)

    async with client:
        result = await hang_for(20, client, ran, clock)
        await eventually(lambda: ran == ["hang", "cancelled"])
        assert not (await client.call_tool("forecast")).is_error

    assert result.is_error
    assert text(result).startswith("[runbrake] tool_failed: hang did not answer within its time limit of 20 s")
    assert (await proxy.trajectory())["state"] == "active"


async def test_duration_cuts_a_call(connect, clock):
    proxy, client, ran = await connect("limits: {duration: 20s}")

    async with client:
        assert text(await hang_for(20, client, ran, clock)).startswith("[runbrake] time_limit:")
    assert (await proxy.trajectory())["outcome"] == "time_limit"


async def test_a_call_sent_again_with_input_is_the_same_call(connect):
    proxy, client, ran = await connect("{tools: {confirm: {calls: 1}}, loops: {identical: {refuse_at: 2}}}")

    async with client:
        assert text(await client.call_tool("confirm")) == "confirmed"
    claimed = await proxy.post("/docs", json=rpc(1, "confirm", requestState="made up"))

    assert ran == ["confirm", "confirm"]
    assert (await claimed.json())["result"]["isError"]


async def test_parallel_calls_cannot_pass_the_limit(connect):
    _, client, ran = await connect("{limits: {refusals: 50}, tools: {search_web: {calls: 3}}}")

    async with client:
        await asyncio.gather(*(client.call_tool("search_web", {"query": str(n)}) for n in range(20)))

    assert len(ran) == 3


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_batch_is_judged_call_by_call(start, partner, streamed):
    async def answer(request):  # today's SDK no longer takes the batches of revision 2025-03-26
        replies = json.dumps(
            [{"jsonrpc": "2.0", "id": m["id"], "result": {"content": []}} for m in await request.json()]
        )
        if streamed:
            return web.Response(text=f"data: {replies}\n\n", content_type="text/event-stream")
        return web.Response(text=replies, content_type="application/json")

    partner.answer = answer
    proxy = await start("tools: {search_web: {calls: 1}}", upstreams={"docs": {"kind": "mcp", "url": partner.url}})
    batch = [rpc(1, "search_web"), {"jsonrpc": "2.0", "id": 2, "method": "ping"}, rpc("3", "search_web")]

    reply = await proxy.post("/docs", json=batch, headers={"Mcp-Method": "ping"})

    assert await partner.requests[0].json() == batch[:2]
    if streamed:
        refusal, rest = (json.loads(line[6:]) for line in reply.data.splitlines() if line.startswith(b"data: "))
    else:
        refusal, *rest = await reply.json()
    assert (refusal["id"], refusal["result"]["isError"]) == ("3", True)
    assert [message["id"] for message in rest] == [1, 2]


@pytest.mark.parametrize(
    "body",
    [
        b"{not json",
        b"[1]",
        json.dumps(rpc(1, "")).encode(),
        b'{"id": 1, "Method": "tools/call", "params": {"name": "x"}}',
    ],
)
async def test_a_message_that_cannot_be_judged_is_not_forwarded(start, partner, body):
    proxy = await start(upstreams={"docs": {"kind": "mcp", "url": partner.url}})

    reply = await proxy.post("/docs", data=body)

    assert (reply.status, (await reply.json())["error"]["code"]) == (400, -32600)
    assert partner.requests == []


async def test_a_server_that_is_down_is_blamed_and_costs_nothing(start):
    down = {"docs": {"kind": "mcp", "url": f"http://127.0.0.1:{free_port()}/mcp"}}
    proxy = await start("tools: {search_web: {price: 1}}", upstreams=down)

    reply = await proxy.post("/docs", json=rpc(7, "search_web"))

    document = await reply.json()
    assert (reply.status, document["id"], document["error"]["data"]["runbrake"]["fault"]) == (502, 7, "upstream")
    assert (await proxy.trajectory())["cost"] == "0"


async def test_a_redirected_call_counts_once(start):
    url, ran = await start.stack.enter_async_context(mcp_server(streamable_http_path="/mcp/"))
    policy = "{tools: {search_web: {calls: 3, price: 0.02}}, loops: {identical: {refuse_at: 2}}}"
    proxy = await start(policy, upstreams={"docs": {"kind": "mcp", "url": url}})

    async with Client(f"{proxy.url}/t/run-1/docs") as client:
        for query in "abcd":
            await client.call_tool("search_web", {"query": query})

    assert ran == ["a", "b", "c"]
    assert (await proxy.trajectory())["cost"] == "0.06"


async def test_one_tools_timeout_in_a_batch_is_no_time_limit(start, partner):
    partner.answer = lambda _: asyncio.Event().wait()
    policy = "{limits: {duration: 10m}, tools: {slow: {timeout: 200ms}}}"
    proxy = await start(policy, upstreams={"docs": {"kind": "mcp", "url": partner.url}})

    reply = await proxy.post("/docs", json=[rpc(1, "slow"), rpc(2, "other")])

    assert reply.data.count(b"tool_failed") == 2
    assert (await proxy.trajectory())["state"] == "active"
