"""Journals that share one store, as processes do, and counts of what they read."""

import time
import uuid

import pytest
from redis.asyncio import Redis

from runbrake.config.live import Live
from runbrake.store import fold
from runbrake.store.journal import Journal
from runbrake.store.redis.connection import Connection
from runbrake.store.urls import open_store
from tests.store.long_logs.journals import (
    CONFIG,
    bytes_in,
)


@pytest.fixture(params=["sqlite", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("standalone", "cluster"))])
def kind(request):
    return request.param


@pytest.fixture
def tenant():
    return uuid.uuid4().hex


@pytest.fixture
async def process(store_url, kind, tenant):
    """Starts a journal that knows nothing yet."""
    stores = []

    async def process(clock=time.time):
        stores.append(await open_store(store_url(kind), tenant))
        return Journal(stores[-1], Live(CONFIG, 0), lambda *_: None, clock)

    yield process
    for store in stores:
        await store.close()


@pytest.fixture
async def redis(redis_url):
    async with Redis.from_url(redis_url("standalone")) as client:
        yield client


@pytest.fixture
def decoded(monkeypatch):
    """The size of each record that any fold decodes."""
    sizes, decode = [], fold.CODEC.decode
    monkeypatch.setattr(fold.CODEC, "decode", lambda data: sizes.append(len(data)) or decode(data))
    return sizes


@pytest.fixture
def commands(monkeypatch):
    """The bytes of records that each command to Redis carries, there and back."""
    sizes, command = [], Connection.command

    async def measured(self, *words, **options):
        answer = await command(self, *words, **options)
        sizes.append(bytes_in([words, answer]))
        return answer

    monkeypatch.setattr(Connection, "command", measured)
    return sizes
