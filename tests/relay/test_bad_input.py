"""A bad request gets a 4xx in its format's shape, and a failing upstream is named."""

import asyncio
import gzip
import json

import pytest
from aiohttp import web
from yarl import URL

from tests.support.agent import ERRORS
from tests.support.proxy import KEY, PATHS, TOKEN, free_port, request_body


async def message_of(reply, kind):
    document = await reply.json()
    assert document.get("type") == ("error" if kind == "anthropic" else None)
    assert reply.headers["X-Trajectory-Id"]
    return document["error"]["message"]


@pytest.mark.parametrize("kind", PATHS)
@pytest.mark.parametrize(
    ("body", "says"),
    [
        (b"", "not a JSON object"),
        (b'{"model": "m", "messages": [', "not a JSON object"),
        (b"[]", "not a JSON object"),
        (b'{"a":' + b"[" * 100_000, "nested too deeply"),
        (b'{"messages": [{"role": "user", "content": "Hi"}]}', "`model`"),
        (b'{"model": "m"}', "`messages`"),
        (b'{"model": "m", "messages": "Hi"}', "`messages`"),
        (b'{"model": "m", "messages": []}', "`messages`"),
        (b'{"model": "m", "messages": ["Hi"]}', "`messages[0]`"),
        (b'{"model": "m", "messages": [{"content": "Hi"}]}', "`role`"),
        (b'{"model": "m", "messages": [{"role": "user", "content": "\xff"}]}', "`messages[0]`"),
        (b'{"model": "m", "messages": [1, {"role": "assistant"}, {"role": "user"}]}', "`messages[0]`"),
        (b'{"model": "m", "messages": [{"role": "user", "content": 5}]}', "`messages[0].content`"),
        (b'{"model": "m", "tools": "x", "messages": [{"role": "user"}]}', "`tools`"),
        (b'{"model": "m", "max_tokens": "x", "messages": [{"role": "user"}]}', "`max_tokens`"),
        (b'{"model": "m", "stream": "yes", "messages": [{"role": "user"}]}', "`stream`"),
    ],
    ids=lambda value: repr(value[:40]),
)
async def test_a_malformed_request_is_not_forwarded_or_charged(start, provider, kind, body, says):
    proxy = await start()

    reply = await proxy.post(PATHS[kind], data=body)

    assert reply.status == 400
    assert says in await message_of(reply, kind)
    assert provider.asked == []
    async with proxy.http.get(
        f"{proxy.admin_url}/api/trajectories/run-1", headers={"Authorization": f"Bearer {TOKEN}"}
    ) as found:
        assert found.status == 404


@pytest.mark.parametrize("kind", PATHS)
async def test_an_unknown_upstream_names_the_known_ones(start, kind):
    reply = await (await start()).post("/typo" + PATHS[kind], json=request_body(kind))

    assert reply.status == 404
    assert "anthropic" in await message_of(reply, kind)


@pytest.mark.parametrize("kind", PATHS)
@pytest.mark.parametrize("bad", ["", "x" * 201, "a%0Ab", "caf%C3%A9", "%2e%2e"])
async def test_a_bad_id(start, provider, kind, bad):
    proxy = await start()

    async with proxy.http.post(
        URL(f"{proxy.url}/t/{bad}{PATHS[kind]}", encoded=True), json=request_body(kind)
    ) as reply:
        assert reply.status == 400
        assert "trajectory id" in await message_of(reply, kind)
    assert provider.asked == []


@pytest.mark.parametrize("path", ["/a/../b", "/a/%2e%2E/b", "/a/..%2fb", "/./b"])
async def test_a_dot_segment(start, partner, path):
    proxy = await start()

    async with proxy.http.get(URL(f"{proxy.url}/partner{path}", encoded=True)) as reply:
        assert reply.status == 400
    assert partner.requests == []


@pytest.mark.parametrize(
    ("encoding", "body", "status"),
    [("gzip", gzip.compress(b" " * 2**27, 1), 413), ("lzma", b"x", 415)],
    ids=["bomb", "unknown"],
)
async def test_a_body_that_cannot_be_inflated(start, encoding, body, status):
    assert (
        await (await start()).post(PATHS["chat"], data=body, headers={"Content-Encoding": encoding})
    ).status == status


async def test_a_websocket_is_told_to_use_http(start):
    headers = {"Connection": "Upgrade", "Upgrade": "websocket"}

    assert (await (await start()).post("/openai/v1/realtime", method="GET", headers=headers)).status == 426


@pytest.mark.parametrize("kind", PATHS)
async def test_an_upstream_that_is_down_is_blamed_and_costs_nothing(start, kind):
    name = PATHS[kind].split("/")[1]
    proxy = await start(upstreams={name: {"kind": name, "url": f"http://127.0.0.1:{free_port()}"}})

    reply = await proxy.post(f"{PATHS[kind]}?key={KEY}", json=request_body(kind))

    assert (reply.status, (await reply.json())["runbrake"]["fault"]) == (502, "upstream")
    assert f"upstream {name!r} cannot be reached" in await message_of(reply, kind)
    assert KEY.encode() not in reply.data
    run = await proxy.trajectory()
    assert (run["steps"], run["cost"]) == (0, "0")


async def test_a_silent_upstream_is_a_504(start, partner, monkeypatch):
    monkeypatch.setattr("runbrake.relay.upstream.client.SILENCE_SECONDS", 0.1)
    partner.answer = lambda _: asyncio.Event().wait()

    reply = await (await start()).post("/partner/slow")

    assert (reply.status, (await reply.json())["error"]) == (504, "upstream_timeout")


async def test_a_reply_that_cannot_be_read_passes_and_is_not_free(start, provider):
    proxy = await start()
    provider.play(web.Response(text="<html>Welcome</html>", content_type="text/html"))

    assert (await proxy.ask()).data == b"<html>Welcome</html>"
    run = await proxy.trajectory()
    assert run["steps"] == 1
    assert run["cost"] != "0"


async def test_an_error_that_comes_as_a_200_is_no_step(start, provider):
    proxy = await start()
    provider.play(web.json_response({"error": {"message": "no capacity"}}))

    assert json.loads((await proxy.ask()).data) == {"error": {"message": "no capacity"}}
    run = await proxy.trajectory()
    assert (run["steps"], run["cost"]) == (0, "0")


async def test_a_model_with_no_price_is_refused_by_name_under_a_cost_limit(start, provider, style):
    agent = (await start("limits: {cost: 1}")).agent(style, model="brand-new")

    with pytest.raises(ERRORS, match="brand-new"):
        await agent.run()
    assert (len(agent.responses), provider.asked) == (1, [])


@pytest.mark.parametrize(
    ("policy", "path", "status"),
    [
        ("limits: {cost: 1}", "/v1/batches", 400),
        ("limits: {steps: 1}", "/v1/batches", 200),
        ("limits: {steps: 1}", "/v1/completions", 400),
        ("tools: {search_web: {calls: 1}}", "/v1/completions", 400),
        ("limits: {steps: 1}", "/v1/models/claude:streamRawPredict", 400),
        ("limits: {cost: 1}", "/v1/uploads/u1/complete", 200),
        ("", "/v1/completions", 200),
        ("limits: {cost: 1}", "/v1/images/generations", 200),
        ("limits: {cost: 1}", "/v1/moderations", 200),
    ],
)
async def test_a_path_that_cannot_be_metered_passes_only_if_no_limit_would_fail(start, provider, policy, path, status):
    allowing = {"openai": {"kind": "openai", "url": provider.url, "unmetered": ["POST /v1/images/*"]}}

    reply = await (await start(policy, upstreams=allowing)).post(f"/openai{path}", json={})

    assert (reply.status, len(provider.other)) == (status, status == 200)


async def test_a_fragment_cannot_make_a_step_pass_for_a_free_request(start, provider):
    url = URL((await start()).url)
    # No HTTP client would send it.
    reader, writer = await asyncio.open_connection(url.host, url.port)

    writer.write(b"POST /openai/v1/chat/completions#/files HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\n{}")

    assert (await reader.readuntil(b"must not hold a `#`")).startswith(b"HTTP/1.1 400")
    writer.close()
