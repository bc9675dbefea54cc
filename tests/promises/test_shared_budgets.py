"""A user's, a sliding and a tool-count budget are ceilings: under parallel calls, on two replicas, and in a crash."""

import asyncio
import time
import uuid
from decimal import Decimal

import pytest

from runbrake.core.accounting.budgets import Slot
from runbrake.core.accounting.ledger import Account, day_of
from runbrake.store.urls import open_store
from tests.support.provider import Turn, asks, call
from tests.support.proxy import eventually

NICKEL = Turn("Done.", output=3300)
ALL_KINDS = {
    "each": {"cost": 1, "per": "month", "by": ["user"]},
    "burst": {"cost": 1, "per": "10m"},
    "quotes": {"calls": 25, "tool": "call_external_api", "per": "1h", "by": ["user"]},
    "plain": {"cost": 1, "per": "month"},
}


@pytest.fixture(params=["sqlite", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("standalone", "cluster"))])
def fleet(request, start, store_url):
    """Starts two replicas on one store. On Redis each is a process of its own.

    On the test's event loop, the work of 200 clients could keep a replica from reading Redis's answers in time.
    """
    store = store_url(request.param)
    tenant = uuid.uuid4().hex

    async def replica(**sections):
        if request.param == "sqlite":
            return await start(flags={"store": store, "labels": {"team": "research"}}, **sections)
        return await start.process("", ["--store", store, "--tenant", tenant, "--label", "team=research"], **sections)

    async def fleet(**sections):
        return [await replica(**sections) for _ in range(2)]

    return fleet


async def test_200_model_calls_at_once_never_pass_a_users_budget(fleet, provider):
    await race(fleet, provider, "each")


async def test_200_model_calls_at_once_never_pass_a_sliding_budget(fleet, provider):
    await race(fleet, provider, "burst")


async def race(fleet, provider, name):
    replicas = await fleet(budgets={name: ALL_KINDS[name]})
    provider.play(NICKEL)

    asking = [replicas[n % 2].ask("chat", f"run-{n}", user="ann", max_tokens=3333) for n in range(200)]
    replies = await asyncio.gather(*asking)

    assert Decimal("0.99") < provider.bill <= 1
    outcomes = sorted(reply.headers.get("X-Runbrake-Outcome", "") for reply in replies if reply.status != 200)
    assert outcomes == ["shared_budget"] * 180
    [row] = (await replicas[0].api("budgets"))["budgets"]
    assert (Decimal(row["used"]), row["held"]) == (provider.bill, "0")


async def test_200_tool_calls_at_once_never_pass_a_count(fleet, provider, partner):
    replicas = await fleet(budgets={"quotes": ALL_KINDS["quotes"] | {"by": ["label.team"]}})
    provider.script = lambda asked: Turn("Done.") if asked.results else asks(call("call_external_api"))

    in_replies = [replicas[n % 2].ask("chat", f"run-{n}") for n in range(100)]
    at_endpoints = [replicas[n % 2].post("/partner/v1/quote", f"tool-{n}") for n in range(100)]
    replies = await asyncio.gather(*(each for pair in zip(in_replies, at_endpoints, strict=True) for each in pair))

    assert sum(b'"call_external_api"' in reply.data for reply in replies[::2]) + len(partner.requests) == 25
    assert {reply.status for reply in replies} == {200, 402}
    [row] = (await replicas[0].api("budgets"))["budgets"]
    assert (row["used"], row["held"]) == ("25", "0")


async def test_the_holds_of_a_killed_replica_are_charged_once(start, store_url, provider, clock):
    flags = {"store": store_url("standalone"), "tenant": uuid.uuid4().hex}
    doomed = await start.process("", ["--store", flags["store"], "--tenant", flags["tenant"]], budgets=ALL_KINDS)
    never = asyncio.Event()
    provider.script = lambda _: never.wait()
    asking = asyncio.create_task(doomed.ask(user="ann", max_tokens=3333))
    await eventually(lambda: provider.asked)
    await doomed.kill()
    await asyncio.gather(asking, return_exceptions=True)
    clock.catch_up()
    other = await start(flags=flags, budgets=ALL_KINDS)

    async def standing():
        return [(row["used"], row["held"]) for row in (await other.api("budgets"))["budgets"]]

    [(_, hold), *_] = before = await standing()
    clock.advance(120)

    async def is_charged():
        return await standing() == [(hold, "0")] * 3

    assert (before, Decimal(hold) > Decimal("0.05")) == ([("0", hold)] * 3, True)
    await eventually(is_charged)


async def test_all_that_an_older_release_reads_has_the_shape_that_it_knows(start, store_url, provider, clock):
    flags = {"store": store_url("standalone"), "tenant": uuid.uuid4().hex}
    proxy = await start(flags=flags, budgets=ALL_KINDS, ledger={"users": True})
    provider.play(asks(call("call_external_api")))
    await proxy.ask(user="ann")
    store = await open_store(flags["store"], flags["tenant"])

    counters, accounts = await store.books.counters(9), await store.books.ledger(day_of(time.time()))
    await store.close()

    assert list(counters) == [f'[{Slot.from_key(*counters).ends:d},"plain","month",{{}}]']
    assert list(accounts) == [Account("test", {}, "test-model").key]
