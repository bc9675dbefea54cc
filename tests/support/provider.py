"""A scripted model behind a strict provider. It rejects bad requests, signs thinking, and keeps its own bill."""

import asyncio
import inspect
import json
import uuid
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import partial

from aiohttp import web

from tests.support import (
    bedrock_rules,
    bedrock_shapes,
    gemini_rules,
    gemini_shapes,
    hosted,
    responses_rules,
    responses_shapes,
    rules,
    shapes,
)
from tests.support.asked import Asked
from tests.support.proxy import eventually

INPUT_PRICE, OUTPUT_PRICE = Decimal(3) / 10**6, Decimal(15) / 10**6
PRICES = {"test-model": {"input": 3, "output": 15}}
ROUTES = {
    "chat": ["/v1/chat/completions", "/openai/v1/chat/completions", "/openai/deployments/{model}/chat/completions"],
    "anthropic": ["/v1/messages", "/v1/messages/count_tokens", *hosted.CLAUDE_ROUTES],
    "responses": [
        f"{root}/responses{action}"
        for root in ("/v1", "/openai/v1", "/openai")
        for action in ("", "/input_tokens", "/compact")
    ],
    "gemini": [
        f"/{version}/models/{{model}}:{action}"
        for version in ("v1", "v1beta", hosted.GEMINI_ON_VERTEX)
        for action in ("generateContent", "streamGenerateContent", "countTokens")
    ],
    "bedrock": bedrock_rules.ROUTES,
}
SUMMARY_TOKENS = 50
"""The output of a compaction."""


@dataclass
class Call:
    name: str
    text: str
    id: str
    kind: str = "function"
    """Or "custom": in Responses a custom_tool_call, whose text need not be JSON."""


def call(name, id=None, /, **arguments):
    return Call(name, json.dumps(arguments), f"call_{uuid.uuid4().hex[:24]}" if id is None else id)


@dataclass
class Turn:
    text: str = ""
    calls: list = field(default_factory=list)
    thinking: str = ""
    extra: dict = field(default_factory=dict)
    """Fields that no SDK knows."""
    output: int = 20
    """The tokens that the model would write, were there no cap."""
    usage: dict | None = None
    """In the provider's own form, in place of the counted usage."""
    edit_stream: object = None
    """Takes the events, and returns what to play: bytes, seconds, an asyncio.Event, a check to wait for, or DROP."""
    signature: str = ""
    """The provider fills it in. For Gemini a script may set a seed here, to get the same signature each time."""
    cut: bool = False
    hosted: list = field(default_factory=list)
    """Responses output items, or Converse blocks, for tools that the provider ran, such as a web_search_call."""

    @property
    def reasoning(self):
        """How much of the output is thought."""
        return self.output // 2 if self.thinking else 0


DROP = object()


def asks(*calls, **fields):
    return Turn(calls=list(calls), **fields)


def _error(format, message):
    if format == "bedrock":
        return {"message": message}
    if format == "gemini":
        return {"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}
    return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}


def _count(asked):
    if asked.request.path.startswith("/model/"):
        return {"inputTokens": asked.tokens}
    if asked.format == "gemini":
        return {"totalTokens": asked.tokens}
    return {"input_tokens": asked.tokens} | ({} if asked.anthropic else {"object": "response.input_tokens"})


class Provider:
    def __init__(self):
        self.script = lambda asked: Turn("Done.")
        self.asked = []
        self.counted = []
        self.compacted = []
        self.other = []
        self.rejected = []
        self.input = self.output = self.open = 0
        self.url = None
        self._stored = responses_rules.Stored()

    def play(self, *turns):
        """Each reply in turn; the last one repeats."""
        queue = list(turns)
        self.script = lambda asked: queue.pop(0) if len(queue) > 1 else queue[0]

    @property
    def bill(self):
        return self.input * INPUT_PRICE + self.output * OUTPUT_PRICE

    def assert_history_only_grew(self):
        assert len(self.asked) > 1
        for before, after in zip(self.asked, self.asked[1:], strict=False):
            earlier, later = before.prefix, after.prefix
            assert later | {"messages": later["messages"][: len(earlier["messages"])]} == earlier

    def application(self):
        app = web.Application(client_max_size=2**27)
        for format, paths in ROUTES.items():
            for path in paths:
                app.router.add_post(path, partial(self._generate, format))
        app.router.add_post("/v1/embeddings", self._embed)
        app.router.add_route("*", "/{rest:.*}", self._anything)
        return app

    async def _anything(self, request):
        self.other.append(request)
        return web.json_response({"object": "list", "data": []})

    async def _embed(self, request):
        tokens = len((await request.json())["input"]) // 4
        self.input += tokens
        data = [{"object": "embedding", "index": 0, "embedding": [0.5]}]
        return web.json_response(
            {"object": "list", "data": data, "usage": {"prompt_tokens": tokens, "total_tokens": tokens}}
        )

    async def _generate(self, format, request):
        raw = await request.read()
        body = json.loads(raw)
        counting = request.path.endswith(
            ("/count_tokens", "/input_tokens", ":countTokens", "/count-tokens", *hosted.COUNTERS)
        )
        embedding = hosted.embedding(request, body)
        if embedding is not None:
            return embedding
        format = hosted.format_of(format, body)
        asked = Asked(request, raw, body, format)
        try:
            if format == "gemini":
                asked.body = gemini_rules.unwrap(request, body)
            if format == "bedrock":
                asked.body = bedrock_rules.unwrap(request, body)
            asked.body = hosted.checked(request, asked.body, format)
            asked.check(self._stored)
        except rules.Rejected as why:
            self.rejected.append(str(why))
            headers = {"x-amzn-ErrorType": "ValidationException"} if format == "bedrock" else {}
            return web.json_response(_error(format, str(why)), status=400, headers=headers)
        if counting:
            self.counted.append(asked)
            return web.json_response(_count(asked))
        if request.path.endswith("/compact"):
            self.compacted.append(asked)
            self.input, self.output = self.input + asked.tokens, self.output + SUMMARY_TOKENS
            usage = responses_shapes.usage(asked.tokens, SUMMARY_TOKENS)
            return web.json_response(responses_shapes.compacted(asked.history, usage))
        self.asked.append(asked)
        self.open += 1
        try:
            turn = self.script(asked)
            turn = await turn if inspect.isawaitable(turn) else turn
            return turn if isinstance(turn, web.StreamResponse) else await self._reply(asked, turn)
        finally:
            self.open -= 1

    async def _reply(self, asked, turn):
        if asked.cap and turn.output > asked.cap:
            turn = replace(turn, output=asked.cap, cut=True, calls=[], text=turn.text or "I was about")
        self.input, self.output = self.input + asked.tokens, self.output + turn.output
        head = {"id": f"reply_{len(self.asked)}", "model": asked.model}
        reply = getattr(self, f"_{asked.format}")(asked, turn, head)
        if not asked.streamed:
            asked.sent = json.dumps(reply, indent=1).encode()
            return web.Response(body=asked.sent, content_type="application/json")
        return await self._stream(asked, turn.edit_stream(reply) if turn.edit_stream else [b"".join(reply)])

    def _chat(self, asked, turn, head):
        counts = {"prompt_tokens": asked.tokens, "completion_tokens": turn.output}
        usage = turn.usage or counts | {"total_tokens": sum(counts.values())}
        if not asked.streamed:
            return shapes.chat_whole(turn, head, usage)
        return shapes.chat_stream(turn, head, asked.body.get("stream_options", {}).get("include_usage") and usage)

    def _anthropic(self, asked, turn, head):
        turn = replace(turn, signature=rules.sign(asked.body, turn.thinking) if turn.thinking else "")
        usage = turn.usage or {"input_tokens": asked.tokens, "output_tokens": turn.output}
        if asked.request.path.endswith(hosted.INVOKE_STREAM):
            return hosted.in_chunks(shapes.anthropic_stream(turn, head, usage))
        return (shapes.anthropic_stream if asked.streamed else shapes.anthropic_whole)(turn, head, usage)

    def _responses(self, asked, turn, head):
        turn = replace(turn, signature=responses_rules.sign(asked.body, asked.history, turn.thinking))
        usage = turn.usage or responses_shapes.usage(asked.tokens, turn.output, turn.reasoning)
        response = responses_shapes.whole(turn, asked.body, usage)
        self._stored.keep(asked.body, asked.history, response)
        return responses_shapes.stream(response) if asked.streamed else response

    def _gemini(self, asked, turn, head):
        turn = replace(turn, signature=gemini_rules.sign(turn.calls[0], turn.signature) if turn.calls else "")
        usage = turn.usage or gemini_shapes.usage(asked.tokens, turn.output, turn.reasoning)
        return (gemini_shapes.stream if asked.streamed else gemini_shapes.whole)(turn, head, usage)

    def _bedrock(self, asked, turn, head):
        turn = replace(turn, signature=rules.sign(bedrock_rules.as_claude(asked.body), turn.thinking))
        usage = turn.usage or bedrock_shapes.usage(asked.tokens, turn.output)
        return (bedrock_shapes.stream if asked.streamed else bedrock_shapes.whole)(turn, usage)

    async def _stream(self, asked, parts):
        on_bedrock = asked.request.path.startswith("/model/")
        content_type = bedrock_shapes.STREAM_TYPE if on_bedrock else "text/event-stream"
        response = web.StreamResponse(headers={"Content-Type": content_type})
        await response.prepare(asked.request)
        for part in parts:
            if part is DROP:
                asked.request.transport.close()
            elif isinstance(part, bytes):
                asked.sent += part
                await response.write(part)
            elif isinstance(part, asyncio.Event):
                await part.wait()
            elif callable(part):
                await eventually(part)
            else:
                await asyncio.sleep(part)
        return response
