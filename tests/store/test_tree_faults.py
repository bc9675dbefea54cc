"""A parent's count of its children survives dead processes, outages and expiry, and costs other runs nothing."""

import asyncio
import sqlite3
import uuid
from contextlib import closing
from decimal import Decimal
from functools import partial

from runbrake import money
from runbrake.config.live import Live
from runbrake.config.schema import Config
from runbrake.core import trees
from runbrake.core.events import ChildCounted
from runbrake.core.types import Use
from runbrake.store.journal import Journal
from runbrake.store.sqlite.logs import SqliteLogs
from runbrake.store.urls import open_store
from tests.core.test_trees import as_a_child, as_the_root, limited, outcome
from tests.support.provider import Turn
from tests.support.proxy import eventually
from tests.support.redis_servers import DURABLE


async def until_the_tree_has_cost(proxy, amount):
    async def check():
        return Decimal((await proxy.trajectory("root"))["tree"]["cost"]) == amount

    await eventually(check)


async def test_the_hold_of_a_childs_dead_process_is_charged_to_the_whole_tree(start, provider, store_url, clock):
    sections = {"trajectories": {"lease": "5m"}, "policies": limited(cost="0.02")}
    flags = {"store": store_url("standalone"), "tenant": uuid.uuid4().hex}
    doomed = await start.process("", [f"--{key}={value}" for key, value in flags.items()], **sections)
    await as_the_root(doomed)
    await as_a_child(doomed)
    provider.script = lambda _: asyncio.sleep(60)
    lost = asyncio.create_task(as_a_child(doomed, "grandchild", "child", max_tokens=1000))
    await eventually(lambda: provider.open)
    held = Decimal((await doomed.trajectory("grandchild"))["held"])

    await doomed.kill()
    await asyncio.gather(lost, return_exceptions=True)
    clock.advance(10 * 60)
    other = await start("", flags, **sections)

    await until_the_tree_has_cost(other, provider.bill + held)
    provider.play(Turn("Done.", output=1000))
    assert outcome(await as_a_child(other, "sibling")) == "cost_limit"


async def test_of_two_claims_whose_records_never_come_the_greater_holds_for_a_lease(start, provider, clock):
    proxy = await start(policies=limited(cost=1), trajectories={"wait": "10ms"})
    await as_the_root(proxy)
    # Two processes race for one place in the child's log, and both die before they append.
    store = await open_store(start.store, "default")
    journal = Journal(store, Live(Config(policies=limited())), lambda *_: None)
    for amount in (money.UNIT * 99 // 100, 1):
        count = ChildCounted("child", clock(), 1, claim=Use(1, held_cost=amount), lease=30)
        assert await journal.decide("root", partial(trees.claim, parent="root", count=count, seen=()))
    await store.close()

    assert outcome(await as_a_child(proxy, "sibling", max_tokens=1000)) == 503
    clock.advance(31)

    async def has_passed():
        return outcome(await as_a_child(proxy, "sibling", max_tokens=1000)) == 200

    await eventually(has_passed)
    root = await proxy.trajectory("root")
    assert (root["tree"]["steps"], Decimal(root["tree"]["cost"])) == (2, provider.bill)


async def test_with_allow_a_child_is_bound_by_what_its_process_knows_and_is_counted_later(start, servers, provider):
    url, [redis] = servers.standalone(*DURABLE)
    proxy = await start("", {"store": url, "on_store_error": "allow"}, policies=limited(cost="0.02"))
    await as_the_root(proxy)
    provider.play(Turn("Done.", output=1000))

    redis.kill()
    assert [outcome(await as_a_child(proxy)) for _ in range(2)] == [200, "cost_limit"]
    redis.start()

    async def is_stored():
        return await proxy.metric("runbrake_store_up") and not await proxy.metric("runbrake_store_backlog")

    await eventually(is_stored)
    await until_the_tree_has_cost(proxy, provider.bill)
    assert outcome(await as_a_child(proxy, "sibling")) == "cost_limit"


def expire(folder, trajectory):
    with closing(sqlite3.connect(folder / "store.db")) as database, database:
        database.execute("PRAGMA foreign_keys = ON")
        assert database.execute("DELETE FROM trajectories WHERE id = ?", [trajectory]).rowcount


async def test_what_an_expired_child_spent_stays_spent_when_its_id_is_used_again(start, provider, tmp_path):
    proxy = await start(policies=limited(cost="0.04"), trajectories={"wait": "5s"})
    await as_the_root(proxy)
    provider.play(Turn("Done.", output=1000))
    for _ in range(2):
        await as_a_child(proxy)

    expire(tmp_path, "child")

    assert outcome(await as_a_child(proxy)) == "cost_limit"
    assert Decimal((await proxy.trajectory("root"))["tree"]["cost"]) == provider.bill <= Decimal("0.04")


async def test_an_expired_parent_starts_afresh_and_says_that_it_binds_nothing(start, tmp_path, logged):
    proxy = await start()
    await as_the_root(proxy)
    await as_a_child(proxy)
    await proxy.act("stop", "root")

    expire(tmp_path, "root")

    assert outcome(await proxy.ask("chat", "child")) == 200
    assert [line["parent"] for line in logged("parent_without_policy")] == ["root"]
    assert (await proxy.trajectory("root"))["tree"]["steps"] == 2


async def test_a_step_takes_two_appends_and_that_of_a_child_six(start, monkeypatch):
    # The sweep is held back, since it would read the same logs.
    monkeypatch.setattr("runbrake.store.upkeep.SWEEP_SECONDS", 60)
    monkeypatch.setattr("runbrake.store.upkeep.POST_DELAY", 60)
    proxy = await start(policies=limited(cost=100))
    await as_the_root(proxy)
    await as_a_child(proxy)
    appended, append = [], SqliteLogs.append
    monkeypatch.setattr(
        SqliteLogs, "append", lambda *given, **named: appended.append(given[1]) or append(*given, **named)
    )

    await proxy.ask("chat", "alone")
    await as_the_root(proxy)
    await as_a_child(proxy)

    assert appended == ["alone"] * 2 + ["root"] * 2 + ["root", "root", "child", "root", "child", "root"]


async def test_a_parent_that_a_release_without_trees_has_opened_says_that_it_binds_nothing(start, logged, monkeypatch):
    proxy = await start(policies=limited(cost=1))
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("runbrake.core.stored_limits.of", lambda _: None)
        await as_the_root(proxy)

    await as_a_child(proxy)

    assert [line["parent"] for line in logged("parent_without_policy")] == ["root"]
