"""The wait behind a process's own commands is no outage of Redis, and a silent Redis still is one."""

import asyncio
import time

import pytest

from runbrake.store.base import PATIENCE, StoreError
from runbrake.store.health import QUEUE_SECONDS, Health
from runbrake.store.redis.store import RedisStore


class Server:
    """Takes the place of the Redis client and of the event loop's clock, which only its work moves on."""

    def __init__(self):
        self.now = asyncio.get_running_loop().time()
        self.answers_left = 0

    async def execute_command(self, *_):
        await asyncio.sleep(0)
        if not self.answers_left:
            await asyncio.Event().wait()
        self.answers_left -= 1
        self.now += 0.01


@pytest.fixture
async def server():
    server = Server()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(asyncio.get_running_loop(), "time", lambda: server.now)
        yield server


def burst(server, size):
    health = Health(RedisStore(server, "tenant"), time.time)
    return asyncio.gather(*(health.check() for _ in range(size)), return_exceptions=True)


async def test_a_burst_that_outlasts_the_patience_is_served_whole(server):
    began = server.now
    server.answers_left = 600

    assert await burst(server, 600) == [None] * 600
    assert server.now - began > 3 * PATIENCE


async def test_a_queue_fails_at_once_when_redis_has_been_silent_for_the_patience(server):
    server.answers_left = 200
    waiting = burst(server, 600)
    while server.answers_left:
        await asyncio.sleep(0)

    server.now += PATIENCE

    assert sum(isinstance(result, StoreError) for result in await waiting) == 400


async def test_even_a_queue_that_moves_has_an_end(server):
    began = server.now
    server.answers_left = 3500

    assert isinstance((await burst(server, 3500))[-1], StoreError)
    assert server.now - began < QUEUE_SECONDS + PATIENCE
