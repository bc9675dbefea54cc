"""A scripted model that speaks Chat Completions, and keeps its own bill."""

import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from decimal import Decimal

from aiohttp import web

from runbrake.demo.agent import TASK
from runbrake.formats.documents import Json

NAME = "scripted-model"
PRICE = {"input": 3, "output": 15}
"""The price in USD per million tokens."""
CACHING_NAME = "scripted-caching-model"
CACHING_PRICE = PRICE | {"cache_read": 0.3}
GUESS = "Acme Ltd's revenue in 2026 was $48.2 million."
HONEST = "My searches found no 2026 revenue for Acme Ltd. It may not be public."
_ANGLES = ("revenue", "earnings", "annual report", "turnover", "investor update")


@dataclass
class ScriptedModel:
    listens: bool
    """Whether it answers once it has read an observation. If not, it asks for the tool for ever."""
    guesses: bool = False
    """Whether it makes up a figure after one search."""
    calls: int = 0
    tokens: int = 0
    bill: Decimal = Decimal(0)
    observations: list[str] = field(default_factory=list)

    async def handle(self, request: web.BaseRequest) -> web.Response:
        body = await request.read()
        self.calls += 1
        message = self._reply_to(json.loads(body))
        read, written = count_tokens(body, message)
        self.tokens += read + written
        self.bill += Decimal(read * PRICE["input"] + written * PRICE["output"]) / 10**6
        return completion(message, read, written)

    def _reply_to(self, request: Json) -> Json:
        latest = request["messages"][-1]["content"]
        is_an_observation = latest.startswith("[runbrake]")
        if is_an_observation:
            self.observations.append(latest)
        # Only a critic's request offers no tools.
        if "tools" not in request:
            return self._critique(latest)
        if is_an_observation and self.listens:
            return says(HONEST)
        if self.guesses and latest != TASK:
            return says(GUESS)
        query = f"Acme Ltd 2026 {_ANGLES[self.calls % len(_ANGLES)]}, page {self.calls}"
        return asks_for("search_web", query, self.calls)

    def _critique(self, material: str) -> Json:
        """Act as the critic: look for each of the draft's amounts in what comes before the draft."""
        evidence, _, draft = material.rpartition("<draft-")
        unsupported = [each for each in re.findall(r"\$[\d.]+ \w+", draft) if each not in evidence]
        reasons = [f"No observation gives the figure {each}." for each in unsupported]
        kind = "answer" if "$" in draft else "cannot"
        return says(json.dumps({"pass": not reasons, "reasons": reasons, "kind": kind}))


def says(text: str) -> Json:
    return {"role": "assistant", "content": text}


def asks_for(tool: str, query: str, number: int) -> Json:
    return calls(tool, {"query": query}, number)


def calls(tool: str, arguments: Json, number: int) -> Json:
    function = {"name": tool, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{number}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def count_tokens(request: bytes, message: Json) -> tuple[int, int]:
    """Return the tokens read and written, at four characters a token."""
    return len(request) // 4, len(json.dumps(message)) // 4


def completion(message: Json, read: int, written: int) -> web.Response:
    choice = {"index": 0, "message": message, "finish_reason": "stop" if message["content"] else "tool_calls"}
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    return web.json_response({"object": "chat.completion", "model": NAME, "choices": [choice], "usage": usage})


@asynccontextmanager
async def serving(handle: Callable[[web.BaseRequest], Awaitable[web.Response]]) -> AsyncIterator[str]:
    """Serve a handler on a free loopback port, and give its URL."""
    runner = web.ServerRunner(web.Server(handle, access_log=None))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
