"""A sidecar in front of a server that answers with recorded replies."""

import tempfile
from collections import Counter
from contextlib import asynccontextmanager
from typing import NamedTuple

import aiohttp
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from yarl import URL

from runbrake.config.schema import MODEL_KINDS, Config
from runbrake.sidecar import Settings, running
from tests.support.proxy import KEY, TOKEN, Proxy


class Played(NamedTuple):
    status: int
    content_type: str
    answer: bytes
    """What the agent got."""
    sent: list[bytes]
    """Each body that reached the upstream."""
    paths: list[str]
    trajectory: str
    events: list[dict]
    """Those that the request added to its trajectory."""

    def logged(self, kind):
        return [event for event in self.events if event["type"] == kind]


class Rig:
    def __init__(self):
        self.proxy = None
        self._replies = []
        self._received = []
        self._events_seen = Counter()

    async def answer(self, request):
        self._received.append((request.raw_path, await request.content.read()))
        if not self._replies:
            return web.json_response({"error": {"message": "The recording ends here."}}, status=404)
        call = self._replies.pop(0)
        return web.Response(status=call.fields["status"], body=call.reply, headers={"Content-Type": call.content_type})

    async def play(self, call, replies, body=None, trajectory=None):
        """Send a call's request, or another body in its place. The upstream answers as it did to each of `replies`."""
        self._replies, self._received = list(replies), []
        upstream = call.format if call.format in MODEL_KINDS else "openai"
        url = URL(f"{self.proxy.url}/{upstream}{call.fields['path']}", encoded=True)
        headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
        if trajectory:
            headers["X-Trajectory-Id"] = trajectory
        async with self.proxy.http.request(call.fields["method"], url, data=body or call.body, headers=headers) as got:
            answer = await got.read()
        joined = got.headers["X-Trajectory-Id"]
        paths = [path for path, _ in self._received]
        sent = [data for _, data in self._received]
        return Played(got.status, got.content_type, answer, sent, paths, joined, await self._new_events(joined))

    async def _new_events(self, trajectory):
        url = f"{self.proxy.admin_url}/api/trajectories/{trajectory}"
        async with self.proxy.http.get(url, headers={"Authorization": f"Bearer {TOKEN}"}) as found:
            events = (await found.json()).get("events", [])
        seen, self._events_seen[trajectory] = self._events_seen[trajectory], len(events)
        return events[seen:]


@asynccontextmanager
async def serving(policy):
    rig = Rig()
    with tempfile.TemporaryDirectory() as folder:
        async with RawTestServer(rig.answer) as server, aiohttp.ClientSession() as http:
            config = {
                "upstreams": {kind: {"kind": kind, "url": str(server.make_url("/"))} for kind in MODEL_KINDS},
                "unknown_model_price": {"input": 1, "output": 1},
                "policies": [{"name": "recorded", **policy}],
            }
            settings = Settings(f"sqlite://{folder}/store.db", admin_token=TOKEN)
            async with running(Config.model_validate(config), settings) as sidecar:
                rig.proxy = Proxy(sidecar.url, sidecar.admin_url, http, None)
                yield rig
