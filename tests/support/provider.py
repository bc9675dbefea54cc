"""A scripted model behind a strict provider. It rejects bad requests, signs thinking, and keeps its own bill."""

import asyncio
import inspect
import json
import uuid
from dataclasses import dataclass, field, replace
from decimal import Decimal

from aiohttp import web

from tests.support import rules, shapes

INPUT_PRICE, OUTPUT_PRICE = Decimal(3) / 10**6, Decimal(15) / 10**6
PRICES = {"test-model": {"input": 3, "output": 15}}


@dataclass
class Call:
    name: str
    text: str
    id: str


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
    """Takes the events, and returns what to play: bytes, seconds to wait, an asyncio.Event, or DROP."""
    signature: str = ""
    cut: bool = False


DROP = object()


def asks(*calls, **fields):
    return Turn(calls=list(calls), **fields)


@dataclass
class Asked:
    """A request as the provider saw it."""

    request: web.Request
    raw: bytes
    body: dict
    anthropic: bool
    signatures: int = 0
    sent: bytes = b""

    @property
    def results(self):
        if not self.anthropic:
            return [rules.text(m["content"]) for m in self.body["messages"] if m["role"] == "tool"]
        every = [block for message in self.body["messages"] for block in rules.blocks(message["content"])]
        return [rules.text(block.get("content")) for block in every if block["type"] == "tool_result"]

    @property
    def turns(self):
        return sum(message["role"] == "assistant" for message in self.body["messages"])

    @property
    def told(self):
        """Whether the latest result is from runbrake."""
        return any("[runbrake]" in result for result in self.results[-1:])

    @property
    def tokens(self):
        return len(json.dumps(rules.prefix(self.body), ensure_ascii=False)) // 4

    @property
    def cap(self):
        return self.body.get("max_completion_tokens") or self.body.get("max_tokens")


class Provider:
    def __init__(self):
        self.script = lambda asked: Turn("Done.")
        self.asked = []
        self.counted = []
        self.other = []
        self.rejected = []
        self.input = self.output = self.open = 0
        self.url = None

    def play(self, *turns):
        """Each reply in turn; the last one repeats."""
        queue = list(turns)
        self.script = lambda asked: queue.pop(0) if len(queue) > 1 else queue[0]

    @property
    def bill(self):
        return self.input * INPUT_PRICE + self.output * OUTPUT_PRICE

    def assert_history_only_grew(self):
        for before, after in zip(self.asked, self.asked[1:], strict=False):
            assert rules.prefix(after.body, len(before.body["messages"])) == rules.prefix(before.body)

    def application(self):
        app = web.Application(client_max_size=2**27)
        app.router.add_post("/v1/chat/completions", self._generate)
        app.router.add_post("/v1/messages", self._generate)
        app.router.add_post("/v1/messages/count_tokens", self._generate)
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

    async def _generate(self, request):
        raw = await request.read()
        asked = Asked(request, raw, json.loads(raw), "/messages" in request.path)
        try:
            asked.signatures = (rules.check_anthropic if asked.anthropic else rules.check_chat)(asked.body)
        except rules.Rejected as why:
            self.rejected.append(str(why))
            return web.json_response(
                {"type": "error", "error": {"type": "invalid_request_error", "message": str(why)}}, status=400
            )
        if request.path.endswith("count_tokens"):
            self.counted.append(asked)
            return web.json_response({"input_tokens": asked.tokens})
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
        head = {"id": f"reply_{len(self.asked)}", "model": asked.body["model"]}
        if asked.anthropic:
            turn = replace(turn, signature=rules.sign(asked.body, turn.thinking) if turn.thinking else "")
            usage = turn.usage or {"input_tokens": asked.tokens, "output_tokens": turn.output}
        else:
            counts = {"prompt_tokens": asked.tokens, "completion_tokens": turn.output}
            usage = turn.usage or counts | {"total_tokens": sum(counts.values())}
        if not asked.body.get("stream"):
            whole = (shapes.anthropic_whole if asked.anthropic else shapes.chat_whole)(turn, head, usage)
            asked.sent = json.dumps(whole, indent=1).encode()
            return web.Response(body=asked.sent, content_type="application/json")
        if asked.anthropic:
            events = shapes.anthropic_stream(turn, head, usage)
        else:
            events = shapes.chat_stream(turn, head, asked.body.get("stream_options", {}).get("include_usage") and usage)
        return await self._stream(asked, turn.edit_stream(events) if turn.edit_stream else [b"".join(events)])

    async def _stream(self, asked, parts):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(asked.request)
        for part in parts:
            if part is DROP:
                asked.request.transport.close()
            elif isinstance(part, bytes):
                asked.sent += part
                await response.write(part)
            else:
                await (part.wait() if isinstance(part, asyncio.Event) else asyncio.sleep(part))
        return response
