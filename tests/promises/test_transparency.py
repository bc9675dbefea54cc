"""When no rule acts, bytes pass as they came."""

import gzip
import json
import zlib
from decimal import Decimal

import brotli
import pytest
from aiohttp import web

from runbrake.formats.framing.encodings import zstd
from tests.support.provider import Turn, asks, call
from tests.support.proxy import PATHS, path_for, request_body

EVERY_RULE = (
    "{limits: {steps: 9, tool_calls: 9}, tools: {'*': {calls: 9}}, loops: {identical: {notice_at: 2, stop_at: 3}}}"
)


async def test_bodies_pass_byte_for_byte_both_ways(start, provider, style):
    proxy = await start(EVERY_RULE)
    provider.play(asks(call("a", x="é"), call("b"), text="Hm.", thinking="So.", extra={"novel": [1.50]}))
    body = request_body(style, "naïve \ud83d") | {
        "generationConfig" if "gemini" in style else "unknown": {"temperature": 1e0, "topP": float("nan")}
    }
    body |= {"stream_options": {"include_usage": True}} if style == "chat-stream" else {}
    raw = json.dumps(body, indent=3).encode()

    reply = await proxy.post(path_for(style), data=raw)

    assert (provider.asked[0].raw, provider.asked[0].sent) == (raw, reply.data)


async def test_half_a_surrogate_pair_survives_a_hidden_turn(start, provider):
    proxy = await start("tools: {'cut*': {calls: 0}}")
    provider.play(asks(call("cut\ud83d", "id\ud83d", text="\ud83d"), text="\ud83d"), Turn("Done."))

    assert (await proxy.ask(prompt="\ud83d")).status == 200
    assert provider.asked[1].body["messages"][1]["content"] == "\ud83d"
    assert (await proxy.trajectory())["outcome"] == "completed"


async def test_a_chat_stream_is_asked_for_usage_and_the_client_sees_no_extra_chunk(start, provider):
    proxy = await start()

    reply = await proxy.ask("chat-stream")

    assert provider.asked[0].body == request_body("chat-stream") | {"stream_options": {"include_usage": True}}
    assert reply.data.split(b"\n\n") == [
        event for event in provider.asked[0].sent.split(b"\n\n") if b"usage" not in event
    ]
    assert Decimal((await proxy.trajectory())["cost"]) == provider.bill


async def test_queries_and_headers_pass_both_ways_and_runbrakes_own_do_not(start, provider):
    proxy = await start(trajectories={"header": "X-Run"})
    provider.play(
        web.json_response({"error": "slow down"}, status=429, headers={"retry-after": "7", "request-id": "r1"})
    )
    headers = {"anthropic-beta": "unknown-2031", "x-api-key": "fake", "X-Run": "run-9", "X-Runbrake-Outcome": "x"}

    reply = await proxy.post(
        "/anthropic/v1/messages?beta=true&q=a%2Bb",
        headers=headers,
        json=request_body("anthropic"),
        skip_auto_headers=["User-Agent", "Accept", "Accept-Encoding"],
    )

    seen = provider.asked[0].request
    assert seen.raw_path == "/v1/messages?beta=true&q=a%2Bb"
    assert {name.lower() for name in seen.headers} == {
        "anthropic-beta",
        "x-api-key",
        "content-type",
        "content-length",
        "host",
    }
    assert (reply.status, await reply.json()) == (429, {"error": "slow down"})
    assert [reply.headers[name] for name in ("retry-after", "request-id", "X-Trajectory-Id")] == ["7", "r1", "run-9"]


async def test_cookies_do_not_cross_trajectories(start, partner):
    async def answer(_):
        return web.Response(headers={"Set-Cookie": "session=one"})

    partner.answer = answer
    proxy = await start(upstreams={"partner": {"kind": "http", "url": partner.url.replace("127.0.0.1", "localhost")}})

    assert (await proxy.post("/partner/a", "one")).headers["Set-Cookie"] == "session=one"
    await proxy.post("/partner/a", "two")

    assert "Cookie" not in partner.requests[1].headers


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [("gzip", gzip.compress), ("zstd", zstd.compress), ("deflate", zlib.compress), ("br", brotli.compress)],
)
async def test_a_compressed_request_is_enforced_and_a_truncated_one_refused(start, provider, encoding, compress):
    proxy = await start("{limits: {steps: 2}, tools: {search_web: {calls: 0}}}")
    provider.play(asks(call("search_web")), Turn("Done."))
    data, headers = compress(json.dumps(request_body("chat")).encode()), {"Content-Encoding": encoding}

    truncated, first, second = [
        await proxy.post(PATHS["chat"], data=d, headers=headers) for d in (data[:-4], data, data)
    ]

    assert (truncated.status, (await truncated.json())["error"]["code"]) == (400, "bad_request")
    assert (first.status, second.headers["X-Runbrake-Outcome"]) == (200, "step_limit")
    assert [asked.request.headers.get("Content-Encoding") for asked in provider.asked] == [encoding, None]


async def test_a_compressed_reply_is_judged(start, provider):
    message = {
        "role": "assistant",
        "tool_calls": [{"id": "a", "type": "custom", "custom": {"name": "shell", "input": "ls"}}],
    }
    body = gzip.compress(json.dumps({"choices": [{"message": message, "finish_reason": "tool_calls"}]}).encode())
    provider.play(
        web.Response(body=body, content_type="application/json", headers={"Content-Encoding": "gzip"}), Turn("Done.")
    )

    assert await (await start("tools: {shell: {calls: 0}}")).agent("chat").run() == "Done."


async def test_a_request_of_32_mb_passes(start, provider):
    reply = await (await start()).ask(prompt="x" * 32_000_000)

    assert reply.status == 200
    assert len(provider.asked[0].raw) > 32_000_000


async def test_free_paths_pass_even_after_a_stop(start, provider):
    proxy = await start("limits: {steps: 0, cost: 1}")
    await proxy.ask()

    assert (await proxy.agent("chat").client.models.list()).data == []
    assert (await proxy.post("/anthropic/api/hello", method="HEAD")).status == 200
