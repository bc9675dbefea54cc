"""A process that is busy, or an answer that is long, is no outage of Redis. A silent Redis still is one."""

import asyncio
import time
import uuid
from contextlib import AsyncExitStack

import pytest

from runbrake.store.base import PATIENCE, StoreError
from runbrake.store.health import Health
from runbrake.store.redis.node import MAX_CONNECTIONS
from runbrake.store.urls import open_store
from tests.support.link import link
from tests.support.redis_servers import until

KINDS = ["standalone", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("sentinel", "cluster", "tls"))]


@pytest.fixture
async def connect():
    async with AsyncExitStack() as stack:

        async def connect(url, tenant=None):
            store = await open_store(url, tenant or uuid.uuid4().hex)
            stack.push_async_callback(store.close)
            return store, Health(store, time.time)

        yield connect


@pytest.fixture
async def stall(monkeypatch):
    """Move the event loop's clock on, as if one callback had run for so long."""
    loop = asyncio.get_running_loop()
    true_time, lost = loop.time, [0]
    monkeypatch.setattr(loop, "time", lambda: true_time() + lost[0])

    def stall(seconds):
        lost[0] += seconds

    return stall


async def test_a_burst_shares_a_few_connections_and_writes(connect, servers):
    url, [redis] = servers.standalone()
    _, health = await connect(url)
    before = redis.client.info("stats")

    await asyncio.gather(*(health.check() for _ in range(2000)))

    after = redis.client.info("stats")
    assert after["total_connections_received"] - before["total_connections_received"] <= MAX_CONNECTIONS
    assert after["total_reads_processed"] - before["total_reads_processed"] < 100


@pytest.mark.parametrize("kind", KINDS)
async def test_a_stalled_loop_is_no_outage_even_while_it_connects(connect, redis_url, stall, kind):
    _, health = await connect(redis_url(kind))
    checks = asyncio.gather(*(health.check() for _ in range(50)))

    for _ in range(6):
        await asyncio.sleep(0)
        stall(2 * PATIENCE)
    await checks

    assert health.errors == 0


async def test_a_silent_redis_fails_the_whole_queue_and_those_behind_a_lock(connect, servers, stall):
    url, [redis] = servers.standalone()
    store, health = await connect(url)
    lock = asyncio.Lock()

    async def in_turn():
        async with health.watch(), lock:
            await store.ping()

    redis.freeze()
    waits = [*(health.check() for _ in range(3000)), *(in_turn() for _ in range(20))]
    waiting = asyncio.gather(*waits, return_exceptions=True)
    while not waiting.done():
        stall(0.08)
        await asyncio.sleep(0.005)
    redis.thaw()

    assert {error.cause.code for error in await waiting} == {"store_failed"}
    # Each who waited out a silence of their own would have made a connection.
    assert redis.client.info("stats")["total_connections_received"] < 2 * MAX_CONNECTIONS


async def test_a_wait_behind_our_own_work_ends_as_overloaded_and_is_no_failure(connect, redis_url, stall):
    _, health = await connect(redis_url("standalone"))

    with pytest.raises(StoreError, match="overloaded"):
        async with health.watch():
            stall(60)
            await asyncio.Event().wait()

    assert (health.errors, health.failing) == (0, False)


@pytest.mark.slow
async def test_a_large_value_on_a_slow_link_fails_neither_itself_nor_others(connect, redis_url):
    large = "x" * 24 * 2**20
    with link(redis_url("standalone"), bits_a_second=100e6) as url:
        store, health = await connect(url)

        async def there_and_back():
            async with health.watch():
                await store.note([("large", large)], time.time() + 60)
                return await store.take_note("large")

        carrying = asyncio.create_task(there_and_back())
        checks = 0
        while not carrying.done():
            await health.check()
            await asyncio.sleep(0.05)
            checks += 1

    assert (await carrying == large, health.errors, checks > 10) == (True, 0, True)


@pytest.mark.slow
async def test_a_slot_that_moves_is_followed(connect, servers):
    url, nodes = servers.cluster()
    store, health = await connect(url, "tenant")
    await health.check()
    slot = nodes[0].client.execute_command("CLUSTER", "KEYSLOT", "{tenant}")
    [source] = [node for node in nodes if node.client.execute_command("CLUSTER", "COUNTKEYSINSLOT", slot)]
    target = next(node for node in nodes if node is not source)
    source_id, target_id = (node.client.execute_command("CLUSTER", "MYID") for node in (source, target))

    target.client.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
    source.client.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
    keys = source.client.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 100)
    source.client.migrate("127.0.0.1", target.port, keys, 0, 5000)
    await asyncio.gather(*(health.check() for _ in range(50)))
    for node in (target, source):
        until(lambda node=node: node.client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", target_id))
    await asyncio.gather(*(health.check() for _ in range(50)))

    assert (health.errors, await store.risks()) == (0, [])
