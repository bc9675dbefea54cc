import json
from typing import NamedTuple

import pytest
from aiohttp import web

from runbrake.notify import channel, notifier, outbox
from tests.support.proxy import eventually

PATH = "/services/fake-hook-token"
SECRET = "whsec_ZmFrZS1zZWNyZXQtZm9yLXRlc3RzLTAxMjM0NTY3ODk="


class Post(NamedTuple):
    headers: dict
    body: bytes
    status: int

    @property
    def json(self):
        return json.loads(self.body)


class Hook:
    """A receiver on loopback. It answers with `status`, once `hold` is set if there is one."""

    def __init__(self):
        self.url = None
        self.posts = []
        self.status = 200
        self.hold = None

    async def handle(self, request):
        post = Post(dict(request.headers), await request.read(), self.status)
        self.posts.append(post)
        if self.hold:
            await self.hold.wait()
        return web.Response(status=post.status, headers={"Location": f"{self.url}/elsewhere"})

    def entry(self, *events, **keys):
        return {"events": list(events), "url": self.url, **keys}

    @property
    def taken(self):
        return [post.json for post in self.posts if post.status == 200]

    async def takes(self, count=1):
        await eventually(lambda: len(self.taken) >= count)
        return self.taken


@pytest.fixture
def new_hook(aiohttp_server):
    async def new_hook():
        hook = Hook()
        app = web.Application()
        app.router.add_route("*", "/{rest:.*}", hook.handle)
        hook.url = str((await aiohttp_server(app)).make_url(PATH))
        return hook

    return new_hook


@pytest.fixture
async def hook(new_hook):
    return await new_hook()


@pytest.fixture
def hurried(monkeypatch):
    """Shortens the waits of the proxies in this process."""
    monkeypatch.setattr(channel, "WAITS", (0.05,) * 400)
    monkeypatch.setattr(notifier, "LULL_SECONDS", 0.05)
    monkeypatch.setattr(notifier, "LOOK_SECONDS", 0.05)
    monkeypatch.setattr(outbox, "GRACE_SECONDS", 0.1)
