"""Agents that send one request at a time, and carry each reply into the next as real ones do."""

import asyncio
import json
import random
import secrets
import time

from bench.contenders import KEY
from bench.model import CHUNKS, call

WORDS = ["".join(random.Random(n).choices("etaoinshrdlu", k=2 + n % 7)) for n in range(2000)]
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in ("read", "banned")
]


def text(size):
    return "\n".join(" ".join(random.choices(WORDS, k=10)) for _ in range(size // 55 + 1))[:size]


def exchange(calls, size):
    results = [{"role": "tool", "tool_call_id": each["id"], "content": text(size)} for each in calls]
    return [{"role": "assistant", "content": None, "tool_calls": calls}, *results]


class Run:
    def __init__(self, http, url, turns=0, is_named=True):
        self.http, self.url, self.id = http, f"{url}/v1/chat/completions", secrets.token_hex(8)
        self.headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
        if is_named:
            self.headers["X-Trajectory-Id"] = self.id
        self.messages = [{"role": "system", "content": text(600)}, {"role": "user", "content": text(200)}]
        self.messages += [message for _ in range(turns) for message in exchange([call("read")], 3800)]

    async def send(self, want, **fields):
        """The reply, and the seconds to its first word and to its end."""
        body = json.dumps({"model": "bench-model", "messages": self.messages, "tools": TOOLS, "user": want, **fields})
        began, first, parts = time.perf_counter(), None, []
        async with self.http.post(self.url, data=body, headers=self.headers) as reply:
            async for part in reply.content.iter_any():
                first = first or (b"word" in part and time.perf_counter() - began)
                parts.append(part)
        seconds = time.perf_counter() - began
        data = b"".join(parts)
        assert reply.status == 200 and data.count(b'"word') == CHUNKS * ("stream" in fields), data[-500:]
        return data, first, seconds

    async def step(self, size, want="want-call"):
        data, _, seconds = await self.send(want)
        self.messages += exchange(json.loads(data)["choices"][0]["message"]["tool_calls"][-1:], size)
        return seconds


async def small(http, url, is_named=True):
    """Runs of five steps, whose requests grow from 1 KB to 3 KB."""

    async def measured():
        seconds = []
        for _ in range(10):
            run = Run(http, url, is_named=is_named)
            seconds += [await run.step(200) for _ in range(5)]
        return seconds

    return measured


async def unnamed(http, url):
    return await small(http, url, is_named=False)


async def crowd(http, url):
    one = await small(http, url)

    async def measured():
        return [each for times in await asyncio.gather(*(one() for _ in range(8))) for each in times]

    return measured


async def large(http, url, edits=0):
    run = Run(http, url, turns=94 - edits)
    for number in range(edits + 1):
        await run.step(3800, "want-banned" if number < edits else "want-call")

    async def measured():
        return [await run.step(3800) for _ in range(10)]

    return measured


async def edited(http, url):
    return await large(http, url, edits=10)


async def streamed(http, url):
    async def measured():
        return [(await Run(http, url).send("want-stream", stream=True, stream_options={"include_usage": True}))[1]]

    return measured


WORKLOADS = {
    "2 KB, one tool call": small,
    "the same, from eight agents at once": crowd,
    "2 KB with no id": unnamed,
    "400 KB, 200 messages": large,
    "the same, with ten history edits": edited,
    "500 chunks, 1 ms apart": streamed,
}
