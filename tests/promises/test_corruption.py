"""Seeded properties: no spoilt reply gets a forbidden call to the agent, and no spoilt request gets past the meter.

For a longer search, set CORRUPTION_SEEDS to the number of seeds for each format.
"""

import json
import os
import random
from contextlib import suppress

import pytest
from aiohttp import web

from tests.promises import corruptions
from tests.promises.readers import Sdk, lenient_names
from tests.support import bedrock_shapes, gemini_shapes, responses_shapes, shapes
from tests.support.provider import Call, Turn
from tests.support.proxy import ALL_PATHS, path_for, request_body

SEEDS = range(int(os.environ.get("CORRUPTION_SEEDS", "30")))
EVERY_STYLE = pytest.mark.parametrize("style", [name + suffix for name in ALL_PATHS for suffix in ("", "-stream")])
JSON, SSE = "application/json", "text/event-stream"
FORBIDDEN = Call("delete_db", '{"name": "prod"}', "call_1")
ALLOWED = Call("read", '{"path": "a"}', "call_2")


def reply_in(style, turn):
    """Return a whole reply's document, or a stream's events."""
    head = {"id": "reply_1", "model": "test-model"}
    streams = style.endswith("stream")
    match style.split("-")[0]:
        case "chat":
            usage = {"prompt_tokens": 3, "completion_tokens": 2}
            return (shapes.chat_stream if streams else shapes.chat_whole)(turn, head, usage)
        case "anthropic":
            usage = {"input_tokens": 3, "output_tokens": 2}
            return (shapes.anthropic_stream if streams else shapes.anthropic_whole)(turn, head, usage)
        case "bedrock":
            return (bedrock_shapes.stream if streams else bedrock_shapes.whole)(turn, bedrock_shapes.usage(3, 2))
        case "responses":
            response = responses_shapes.whole(turn, head, responses_shapes.usage(3, 2))
            return responses_shapes.stream(response) if streams else response
    return (gemini_shapes.stream if streams else gemini_shapes.whole)(turn, head, gemini_shapes.usage(3, 2))


def stream_type(style):
    return bedrock_shapes.STREAM_TYPE if "bedrock" in style else SSE


def sound_reply(style, turn):
    reply = reply_in(style, turn)
    return (stream_type(style), b"".join(reply)) if style.endswith("stream") else (JSON, json.dumps(reply).encode())


def spoilt_reply(style, chance):
    calls = chance.choice([[FORBIDDEN], [FORBIDDEN, ALLOWED], [ALLOWED, FORBIDDEN]])
    reply = reply_in(style, Turn(chance.choice(["", "On it."]), calls))
    streams = style.endswith("stream")
    spoil = corruptions.spoil_stream if streams else corruptions.spoil_document
    if style == "bedrock-stream":
        spoil = corruptions.spoil_frames
    is_mislabelled = chance.random() < 0.1
    return stream_type(style) if streams != is_mislabelled else JSON, spoil(reply, b'"delete_db"', chance)


def spoilt_request(style, chance):
    """Return a path and a body. The path may go through a deployment whose name is also that of a free route."""
    upstream, _, route = path_for(style)[1:].partition("/")
    prefix = chance.choice(["", "", "/deployments/conversations", "/deployments/uploads", "/deployments/a%2Ffiles"])
    body = request_body(style)
    if style.startswith("gemini"):
        body["generationConfig"] = {"candidateCount": 1, "maxOutputTokens": 2000}
    elif style.startswith("bedrock"):
        body["inferenceConfig"] = {"maxTokens": 2000}
    elif style.startswith("chat"):
        body |= {"n": 1, "max_tokens": 2000}
    return f"/{upstream}{prefix}/{route}", corruptions.spoil_document(body, b'"Hello"', chance)


class LenientModel:
    """Answers any request at all: with `next_reply` if there is one, and otherwise with a sound answer."""

    def __init__(self, style):
        self.answer = sound_reply(style, Turn("Done."))
        self.next_reply = None
        self.requests = 0

    async def handle(self, request):
        await request.read()
        self.requests += 1
        content_type, body = self.next_reply or self.answer
        self.next_reply = None
        return web.Response(body=body, content_type=content_type)


@pytest.fixture
async def model(style, aiohttp_server):
    model = LenientModel(style)
    app = web.Application()
    app.router.add_route("*", "/{rest:.*}", model.handle)
    url = str((await aiohttp_server(app)).make_url(""))
    model.upstreams = {kind: {"kind": kind, "url": url} for kind in ("openai", "anthropic", "gemini", "bedrock")}
    return model


async def times_metered(proxy, trajectory):
    """Count the model calls that have both an admission and a settlement. A refused request opens no trajectory."""
    with suppress(AssertionError):
        events = (await proxy.settled(trajectory))["events"]
        return sum(event["type"] == "step_settled" for event in events)
    return 0


@EVERY_STYLE
async def test_a_forbidden_call_never_reaches_the_agent(start, model, style):
    proxy = await start('tools: {"delete_*": {calls: 0}}', {"store": "memory://"}, upstreams=model.upstreams)
    sdk = Sdk(style)
    # Both readers do find the call in a reply that nothing has guarded.
    content_type, data = sound_reply(style, Turn(calls=[FORBIDDEN]))
    assert "delete_db" in lenient_names(data) & sdk.names(200, content_type, data)
    delivered = set()

    for seed in SEEDS:
        model.next_reply = sent = spoilt_reply(style, random.Random(seed))
        model.requests = 0

        reply = await proxy.ask(style, f"run-{seed}")

        names = lenient_names(reply.data) | sdk.names(reply.status, reply.content_type, reply.data)
        assert not any(name.startswith("delete_") for name in names), (seed, sent, reply.data)
        assert await times_metered(proxy, f"run-{seed}") == model.requests, (seed, sent)
        delivered |= names
    assert "read" in delivered


@EVERY_STYLE
async def test_nothing_reaches_a_model_unmetered(start, model, style):
    proxy = await start("limits: {steps: 1, cost: 1}", {"store": "memory://"}, upstreams=model.upstreams)
    served = 0

    for seed in SEEDS:
        path, body = spoilt_request(style, random.Random(seed))
        model.requests = 0

        first = await proxy.post(path, f"run-{seed}", data=body)
        reached = model.requests
        # If the first request took the run's one step, this one meets a spent limit.
        await proxy.post(path, f"run-{seed}", data=body)

        assert first.status != 500, (seed, path, body)
        assert model.requests == reached <= 1, (seed, path, body)
        assert await times_metered(proxy, f"run-{seed}") == reached, (seed, path, body)
        served += reached
    assert served
