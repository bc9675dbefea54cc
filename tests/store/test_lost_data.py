"""A Redis that loses its data starts limits afresh, so that is said. A sound one raises no alarm."""

import pytest

from runbrake.store.base import PATROL_SECONDS
from runbrake.store.redis.store import RedisStore
from tests.support.proxy import eventually
from tests.support.redis_servers import DURABLE


@pytest.fixture
def patrols(monkeypatch, clock):
    """Return once the proxies of this process have made so many more rounds, in all."""
    monkeypatch.setattr("runbrake.store.upkeep.SWEEP_SECONDS", 0.01)
    made, tidy = [], RedisStore.tidy

    async def counted(store, now):
        await tidy(store, now)
        made.append(now)

    monkeypatch.setattr(RedisStore, "tidy", counted)

    async def patrols(rounds=1, proxies=1):
        for _ in range(rounds):
            clock.advance(PATROL_SECONDS + 0.1)
            await eventually(lambda: made.count(clock()) >= proxies)

    return patrols


def losses(proxy):
    return proxy.metric("runbrake_store_losses_total")


async def test_each_process_notices_a_flush_once_with_no_request(start, servers, patrols, logged):
    url, [redis] = servers.standalone()
    proxies = [await start("", {"store": url}) for _ in range(2)]
    await patrols(proxies=2)
    assert logged("store_lost_data") == []

    redis.client.flushall()
    later = await start("", {"store": url})
    await patrols(2, proxies=3)

    assert [await losses(proxy) for proxy in (*proxies, later)] == [1, 1, 0]
    assert len(logged("store_lost_data")) == 2


async def test_a_stop_that_a_flush_has_lifted_is_not_lifted_in_silence(start, servers, logged):
    url, [redis] = servers.standalone()
    proxy = await start("limits: {steps: 1}", {"store": url})
    assert ([(await proxy.ask()).status for _ in range(2)], await losses(proxy)) == ([200, 400], 0)

    redis.client.flushall()

    assert (await proxy.ask()).status == 200
    assert (await losses(proxy) > 0, len(logged("store_lost_data"))) == (True, 1)


@pytest.mark.parametrize(("settings", "expected"), [((), 1), (DURABLE, 0)], ids=["empty", "durable"])
async def test_a_restart_is_a_loss_only_if_redis_comes_back_empty(start, servers, patrols, settings, expected):
    url, [redis] = servers.standalone(*settings)
    proxy = await start("", {"store": url})
    await patrols()

    redis.kill()
    redis.start()
    await patrols(2)

    assert await losses(proxy) == expected


@pytest.mark.slow
async def test_expiry_is_no_loss(start, servers, monkeypatch):
    monkeypatch.setattr("runbrake.store.upkeep.PATROL_SECONDS", 0)
    url, [redis] = servers.standalone()
    proxy = await start("limits: {steps: 1}", {"store": url}, trajectories={"idle": "200ms", "keep": "200ms"})
    await proxy.ask()

    await eventually(lambda: not redis.client.keys("*:log:*"))

    assert ((await proxy.ask()).status, await losses(proxy)) == (200, 0)


@pytest.mark.slow
async def test_the_loss_of_any_one_shard_of_a_cluster_is_noticed(start, servers, patrols):
    url, nodes = servers.cluster()
    proxy = await start("", {"store": url})
    await patrols()

    seen = [await losses(proxy)]
    for node in nodes:
        node.client.flushall()
        await patrols(2)
        seen.append(await losses(proxy))

    assert seen == [0, 1, 2, 3]
