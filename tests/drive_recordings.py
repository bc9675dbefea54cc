"""Drives recorded runs through a live proxy, in front of a mock that plays the recorded replies.

    python -m tests.drive_recordings [--verdicts] FILE...

Each line of a file, gzipped or not, is `{"id", "messages"}` in Chat Completions form. Every run is played whole and
streamed, under limits that it does not meet and under `steps: 12`. With `--verdicts` it is played under
`no_progress: balanced`, and its first notice and its first refusal or stop are compared with those of `replay`.
"""

import asyncio
import gzip
import json
import sys
import tempfile
from collections import Counter
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from runbrake.config.schema import Config
from runbrake.offline.player import Player as Replay
from runbrake.offline.recordings import of_messages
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

    async def first_verdicts(self, http, sidecar, name, messages):
        """The live proxy's first notice, and its first refusal or stop, each by its step."""
        turns = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
        for at in turns:
            self.reply, body = reply_bytes(messages[at], False), {"model": "m", "messages": messages[:at]}
            url = f"{sidecar.url}/t/{name}/openai/v1/chat/completions"
            async with http.post(url, json=body, headers={"Accept": "application/json"}) as response:
                if await response.read() != self.reply:
                    break
        async with http.get(
            f"{sidecar.admin_url}/api/trajectories/{name}", headers={"Authorization": "Bearer t"}
        ) as found:
            events = (await found.json()).get("events", [])
        step, notice = 0, None
        for event in events:
            step += event["type"] == "step_admitted"
            notice = notice or (step if event.get("notice") else None)
            if event["type"] in ("call_refused", "stopped"):
                return notice, step
        return notice, None


@asynccontextmanager
async def serving(player, policies):
    with tempfile.TemporaryDirectory() as folder:
        async with RawTestServer(player.upstream) as mock, aiohttp.ClientSession() as http:
            upstreams = {"openai": {"kind": "openai", "url": str(mock.make_url("/"))}}
            config = Config.model_validate({"upstreams": upstreams, "policies": policies})
            async with running(config, Settings(f"sqlite://{folder}/store.db", admin_token="t")) as sidecar:
                yield config, sidecar, http


async def drive(paths):
    player = Player()
    async with serving(player, POLICIES) as (_, sidecar, http):
        for number, messages in enumerate(recordings(paths)):
            is_long = sum(message["role"] == "assistant" for message in messages) > STEPS
            player.counts.update({"runs": 1, f"runs over {STEPS} steps": int(is_long)})
            for policy, streamed in [(p, s) for p in ("roomy", "capped") for s in (False, True)]:
                url = f"{sidecar.url}/t/{number}-{policy}-{streamed}/openai/v1/chat/completions"
                stopped = await player.play(http, url, messages, policy, streamed)
                player.counts[f"{policy}: stops"] += stopped is not None
                player.counts["wrong endings"] += stopped != (STEPS + 1 if is_long and policy == "capped" else None)
    return player.counts


async def compare(paths):
    player, counts = Player(), Counter()
    async with serving(player, [{"name": "p", "loops": {"no_progress": "balanced"}}]) as (config, sidecar, http):
        replay, policy = Replay(config), config.policies[0]
        for number, messages in enumerate(recordings(paths)):
            played = replay.play(policy, of_messages({"messages": messages}, policy))
            notice, act = played.step_of_first("notice"), played.step_of_first("refuse", "stop")
            expected = notice if not act or (notice or 0) <= act else None, act
            live = await player.first_verdicts(http, sidecar, number, messages)
            counts.update({"runs": 1, "with a verdict": int(any(live)), "different": int(live != expected)})
            if live != expected:
                print(f"run {number + 1}: live {live}, replay {expected}")
    return counts


if __name__ == "__main__":
    counts = asyncio.run(compare(sys.argv[2:]) if sys.argv[1] == "--verdicts" else drive(sys.argv[1:]))
    print(json.dumps(counts, indent=1, sort_keys=True))
    sys.exit(bool(counts["changed bodies"] or counts["wrong endings"] or counts["different"]))
