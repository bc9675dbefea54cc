"""Drives recorded runs through a live proxy, in front of a mock that plays the recorded replies.

    python -m tests.drive_recordings FILE...

Each line of a file, gzipped or not, is `{"id", "messages"}` in Chat Completions form. Every run is played whole and
streamed, under limits that it does not meet and under `steps: 12`.
"""

import asyncio
import gzip
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

import aiohttp
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from runbrake.config.schema import Config
from runbrake.sidecar import Settings, running
from tests.support import shapes
from tests.support.provider import Call, Turn

STEPS = 12
POLICIES = [
    {"name": "capped", "match": {"headers": {"x-policy": "capped"}}, "limits": {"steps": STEPS}},
    {"name": "roomy", "limits": {"steps": 10_000, "tool_calls": 10_000}, "loops": {"identical": {"stop_at": 1000}}},
]


def recordings(paths):
    for path in map(Path, paths):
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
            yield from (json.loads(line)["messages"] for line in lines if line.strip())


def reply_bytes(message, streamed):
    calls = [Call(c["function"]["name"], c["function"]["arguments"], c["id"]) for c in message.get("tool_calls") or []]
    parts = (
        Turn(message.get("content") or "", calls),
        {"id": "r", "model": "m"},
        {"prompt_tokens": 9, "completion_tokens": 1},
    )
    return b"".join(shapes.chat_stream(*parts)) if streamed else json.dumps(shapes.chat_whole(*parts)).encode()


class Player:
    def __init__(self):
        self.counts = Counter()
        self.reply = self.received = None

    async def upstream(self, request):
        self.received = await request.content.read()
        return web.Response(body=self.reply, content_type=request.headers["Accept"])

    async def play(self, http, url, messages, policy, streamed):
        """The step on which it was stopped, or None."""
        fields = {"stream": True, "stream_options": {"include_usage": True}} if streamed else {}
        headers = {"x-policy": policy, "Accept": "text/event-stream" if streamed else "application/json"}
        turns = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
        for step, at in enumerate(turns, 1):
            body = json.dumps({"model": "m", "messages": messages[:at], **fields}).encode()
            self.reply, self.received = reply_bytes(messages[at], streamed), None
            async with http.post(url, data=body, headers=headers) as response:
                answer = await response.read()
            if response.headers.get("X-Runbrake-Outcome") == "step_limit" and self.received is None:
                return step
            self.counts[f"{policy}: steps"] += 1
            self.counts["changed bodies"] += (self.received != body) + (answer != self.reply)
        return None


async def drive(paths):
    player = Player()
    with tempfile.TemporaryDirectory() as folder:
        async with RawTestServer(player.upstream) as mock, aiohttp.ClientSession() as http:
            upstreams = {"openai": {"kind": "openai", "url": str(mock.make_url("/"))}}
            config = Config.model_validate({"upstreams": upstreams, "policies": POLICIES})
            async with running(config, Settings(f"sqlite://{folder}/store.db")) as sidecar:
                for number, messages in enumerate(recordings(paths)):
                    is_long = sum(message["role"] == "assistant" for message in messages) > STEPS
                    player.counts.update({"runs": 1, f"runs over {STEPS} steps": int(is_long)})
                    for policy, streamed in [(p, s) for p in ("roomy", "capped") for s in (False, True)]:
                        url = f"{sidecar.url}/t/{number}-{policy}-{streamed}/openai/v1/chat/completions"
                        stopped = await player.play(http, url, messages, policy, streamed)
                        player.counts[f"{policy}: stops"] += stopped is not None
                        player.counts["wrong endings"] += stopped != (
                            STEPS + 1 if is_long and policy == "capped" else None
                        )
    return player.counts


if __name__ == "__main__":
    counts = asyncio.run(drive(sys.argv[1:]))
    print(json.dumps(counts, indent=1, sort_keys=True))
    sys.exit(bool(counts["changed bodies"] or counts["wrong endings"]))
