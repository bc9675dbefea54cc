"""An MCP server behind OAuth works with a token that the sidecar holds. Without one, the client is told so."""

import pytest
from aiohttp import web
from mcp import Client

from tests.relay.test_mcp import rpc

TOKEN = "Bearer fake-oauth-token-0123456789"


@pytest.fixture
def guarded(start, partner):
    async def answer(request):
        if request.headers.get("Authorization") == TOKEN:
            return web.json_response({"jsonrpc": "2.0", "id": 1, "result": {"content": []}})
        challenge = f'Bearer resource_metadata="{partner.url}/.well-known/oauth-protected-resource"'
        return web.Response(status=401, headers={"WWW-Authenticate": challenge})

    async def guarded(**headers):
        return await start(upstreams={"docs": {"kind": "mcp", "url": partner.url, "headers": headers}})

    partner.answer = answer
    return guarded


async def test_with_no_token_the_client_reads_what_to_configure(guarded):
    proxy = await guarded()

    with pytest.raises(ExceptionGroup) as raised:
        async with Client(f"{proxy.url}/t/run-1/docs", mode="legacy"):
            pass

    assert raised.group_contains(Exception, match="wants an OAuth login.*Give the upstream a token")


async def test_the_sidecars_token_is_sent_and_one_that_is_refused_starts_no_login(guarded):
    good, expired = await guarded(Authorization=TOKEN), await guarded(Authorization="Bearer fake-expired-token")

    assert (await good.post("/docs", json=rpc(1, "search"))).status == 200
    reply = await expired.post("/docs", json=rpc(1, "search"))

    assert (reply.status, "WWW-Authenticate" in reply.headers, b"renew that token" in reply.data) == (503, False, True)


async def test_an_agent_with_its_own_token_gets_the_servers_answer(guarded):
    reply = await (await guarded()).post("/docs", json=rpc(1, "search"), headers={"Authorization": "Bearer fake-old"})

    assert (reply.status, "WWW-Authenticate" in reply.headers) == (401, True)
