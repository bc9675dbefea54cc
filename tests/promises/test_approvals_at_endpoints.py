"""At an HTTP or MCP endpoint too, a call that needs approval runs once after it, and otherwise never."""

import asyncio

import pytest
from aiohttp import web
from mcp import Client

from runbrake.relay import response_writer
from tests.promises.test_approvals import BIG, QUOTE
from tests.relay.test_mcp import REVISIONS, rpc, text
from tests.support.provider import Turn, asks, call
from tests.support.proxy import eventually
from tests.support.tools import mcp_server


@pytest.mark.parametrize("trajectory", ["run-1", None])
async def test_an_http_call_waits_and_its_retry_uses_the_same_approval(start, partner, trajectory):
    proxy = await start(BIG)
    request = asyncio.create_task(proxy.post(f"{QUOTE}?order=7", trajectory, json={"cost": 150}))
    name = await proxy.paused_run()
    [pending] = await proxy.pending(name)
    assert (await proxy.post(QUOTE, trajectory, json={"cost": 50})).status == 200
    request.cancel()
    await proxy.waiting_requests(0)
    await proxy.act("approve", name)
    assert (pending["arguments"], len(partner.requests)) == ('POST /v1/quote?order=7 {"cost": 150}', 1)

    other = asyncio.create_task(proxy.post(f"{QUOTE}?order=8", trajectory, json={"cost": 150}))
    await proxy.waiting_requests(1)
    assert (await proxy.post(f"{QUOTE}?order=7", trajectory, json={"cost": 150})).status == 200

    assert ([each.query_string for each in partner.requests], other.done()) == (["", "order=7"], False)
    other.cancel()


@pytest.mark.parametrize(
    ("sent", "is_covered"),
    [({"json": {"cost": 150.0}}, True), ({"data": {"cost": "150"}}, True), ({"json": {"cost": 9999}}, False)],
)
async def test_an_approval_covers_the_call_at_its_endpoint_only_with_those_arguments(
    start, provider, partner, sent, is_covered
):
    proxy = await start(BIG)
    provider.play(asks(call("call_external_api", cost=150)))
    asking = asyncio.create_task(proxy.ask())
    await proxy.pending()
    await proxy.act("approve")
    await asking

    if is_covered:
        assert (await proxy.post(QUOTE, **sent)).status == 200
    request = asyncio.create_task(proxy.post(QUOTE, **sent))
    await proxy.pending()
    await proxy.act("deny")

    assert ((await request).status, len(partner.requests)) == (402, int(is_covered))


async def test_the_person_sees_an_http_body_as_it_was_sent_and_where_it_goes(start):
    proxy = await start(BIG)
    request = asyncio.create_task(proxy.post(QUOTE, data=b'{"cost": 99999, "cost": 5}'))

    [pending] = await proxy.pending()

    request.cancel()
    assert pending["arguments"] == 'POST /v1/quote {"cost": 99999, "cost": 5}'
    assert pending["reason"].endswith("at the upstream 'partner'")


async def test_an_approved_call_that_was_redirected_lends_its_approval_to_no_other(start, partner):
    proxy = await start("rules: [{name: ask, tool: partner, approve: true}]")

    async def redirect(_):
        return web.Response(status=307, headers={"Location": "/users/1/"})

    partner.answer = redirect
    request = asyncio.create_task(proxy.post("/partner/users/1", method="GET"))
    await proxy.pending()
    await proxy.act("approve")
    await request

    request = asyncio.create_task(proxy.post("/partner/databases/prod", method="DELETE"))
    await proxy.pending()

    request.cancel()
    assert [each.path for each in partner.requests] == ["/users/1"]


async def test_an_approval_is_for_one_upstream(start, partner):
    proxy = await start(BIG, upstreams={name: {"kind": "mcp", "url": partner.url} for name in ("staging", "prod")})
    message = rpc(1, "quote", arguments={"cost": 150})

    for name in ("staging", "prod"):
        request = asyncio.create_task(proxy.post(f"/{name}", json=message))
        await proxy.pending()
        request.cancel()
        await proxy.waiting_requests(0)
        await proxy.act("approve")

    assert partner.requests == []


@pytest.mark.parametrize("ending", ["stop", "cancellation"])
async def test_no_call_of_a_batch_leaves_after_a_stop_or_a_cancellation_during_its_wait(start, partner, ending):
    proxy = await start(BIG, upstreams={"docs": {"kind": "mcp", "url": partner.url}})
    batch = [rpc(1, "quote", arguments={"cost": 50}), rpc(2, "quote", arguments={"cost": 150})]
    request = asyncio.create_task(proxy.post("/docs", None, json=batch))
    name = await proxy.paused_run()
    await proxy.waiting_requests(1)

    if ending == "stop":
        await proxy.act("stop", name)
    else:
        cancellation = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
        await proxy.post("/docs", None, json=cancellation)

    await request
    assert [each for each in partner.requests if b"tools/call" in await each.read()] == []


@pytest.fixture(params=REVISIONS)
async def mcp(request, start):
    mode, options = REVISIONS[request.param]
    url, ran = await start.stack.enter_async_context(mcp_server(**options))
    proxy = await start(BIG, upstreams={"docs": {"kind": "mcp", "url": url}})
    return proxy, Client(f"{proxy.url}/t/run-1/docs", mode=mode), ran


@pytest.mark.parametrize("is_kept_alive", [False, True])
async def test_an_mcp_call_waits_for_its_decision(mcp, request, monkeypatch, is_kept_alive):
    proxy, client, ran = mcp
    beats = []
    if is_kept_alive:
        request.getfixturevalue("quick_keep_alives")
        write = response_writer.ResponseWriter.write
        monkeypatch.setattr(
            response_writer.ResponseWriter, "write", lambda self, data: beats.append(data) or write(self, data)
        )

    results = []
    async with client:
        for decision in ("deny", "approve"):
            beats.clear()
            calling = asyncio.create_task(client.call_tool("quote", {"cost": "150"}))
            await proxy.pending()
            await eventually(lambda: not is_kept_alive or b": keep-alive\n\n" in beats)
            await proxy.act(decision)
            results.append(text(await calling))
        await client.call_tool("quote", {"cost": "50"})

    assert (results[0].startswith("[runbrake] denied:"), results[1], ran) == (True, "quoted", ["150", "50"])


async def test_an_mcp_call_that_its_client_has_given_up_does_not_run_on_approval(mcp):
    proxy, client, ran = mcp

    async with client:
        calling = asyncio.create_task(client.call_tool("quote", {"cost": "150"}))
        await proxy.pending()
        calling.cancel()
        await proxy.waiting_requests(0)
        await proxy.act("approve")
        assert ran == []
        result = await client.call_tool("quote", {"cost": "150"})

    assert (text(result), ran) == ("quoted", ["150"])


async def test_a_call_approved_in_the_reply_is_not_asked_about_at_its_mcp_endpoint(mcp, provider):
    proxy, client, ran = mcp
    provider.play(asks(call("mcp__docs__quote", cost="150")), Turn("Done."))

    async def quote(cost):
        return text(await client.call_tool("quote", {"cost": cost}))

    async with client:
        run = asyncio.create_task(proxy.agent("chat", tools={"mcp__docs__quote": quote}).run())
        await proxy.pending()
        await proxy.act("approve")
        assert (await run, ran) == ("Done.", ["150"])
