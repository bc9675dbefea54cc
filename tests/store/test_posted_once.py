"""Whatever `keep` was or becomes, a log that is read again adds nothing to the ledger, and loses nothing."""

import sqlite3
import uuid
from contextlib import AsyncExitStack, closing
from decimal import Decimal

import pytest
from redis import Redis

from runbrake.core.accounting.ledger import day_of
from runbrake.store.accounting import Accounting
from runbrake.store.urls import open_store

BUDGETS = {"plain": {"cost": 100, "per": "month"}, "each": {"cost": 100, "per": "7d"}}
HOUR = 3600


@pytest.fixture
def step(start, clock):
    """Starts a sidecar, takes a step and stops it. It returns the ledger's total and the sliding budget's."""
    first_day = day_of(clock())

    async def step(keep, idle="1h", flags=None):
        flags = flags or {"store": start.store, "tenant": "default"}
        store = await open_store(flags["store"], flags["tenant"])
        await store.prune(clock())
        await store.close()
        async with AsyncExitStack() as start.stack:
            proxy = await start(flags=flags, budgets=BUDGETS, trajectories={"keep": keep, "idle": idle})
            assert (await proxy.ask()).status == 200
            [sliding] = [row for row in (await proxy.api("budgets"))["budgets"] if row["name"] == "each"]
            return {Decimal((await proxy.api(f"spend?from={first_day}"))["total"]["cost"]), Decimal(sliding["used"])}

    return step


@pytest.mark.parametrize("keeps", [("1h", "1h", "7d"), ("7d", "1h", "7d"), ("1h", "7d", "1h", "7d", "30d")], ids=str)
async def test_a_change_of_keep_posts_nothing_twice(step, provider, clock, keeps):
    for keep in keeps:
        assert await step(keep) == {provider.bill}
        clock.advance(100 * 60)


async def test_ids_that_the_last_release_has_forgotten_are_not_taken_again(step, provider, clock, tmp_path):
    await step("1h", idle="1d")
    clock.advance(3 * HOUR)
    with closing(sqlite3.connect(tmp_path / "store.db")) as db, db:
        db.execute("DELETE FROM posted")

    assert await step("7d") == {provider.bill}


async def test_spend_that_was_never_posted_is_posted_hours_later(step, provider, clock, monkeypatch):
    async def lose(self, trajectory, fold, now):
        fold.unposted.clear()

    with monkeypatch.context() as patch:
        patch.setattr(Accounting, "post", lose)
        assert await step("7d") == {0}
    clock.advance(5 * HOUR)

    assert await step("7d") == {provider.bill}


async def test_on_redis_the_ids_outlast_the_log(step, redis_url):
    """The last release posts a log again for as long as its own `keep` says, so only the ids can stop it."""
    flags = {"store": redis_url("standalone"), "tenant": uuid.uuid4().hex}
    with Redis.from_url(flags["store"]) as redis:
        for keep in ("1h", "7d", "1h"):
            await step(keep, idle="1d", flags=flags)

            [ids], [log] = (redis.keys(f"*{flags['tenant']}*:{kind}:run-1") for kind in ("posted", "log"))
            assert redis.ttl(ids) > redis.ttl(log)
