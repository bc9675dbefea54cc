"""What the API, the metrics and the command say of a budget: its overridden limit, and since when it is counted."""

import asyncio
import uuid
from datetime import datetime

import pytest

from runbrake.core.accounting.budgets import Counter, Slot
from runbrake.core.accounting.periods import period_end
from runbrake.store.books import Hold
from runbrake.store.urls import open_store
from tests.support.provider import Turn
from tests.support.proxy import TOKEN

NICKEL = Turn("Done.", output=3300)
DAILY = {"cost": 1, "per": "day"}


@pytest.fixture(params=["sqlite", "cluster"])
def shared(request, store_url):
    return {"store": store_url(request.param), "tenant": uuid.uuid4().hex}


async def rows(proxy):
    return (await proxy.api("budgets"))["budgets"]


@pytest.mark.parametrize("by", ["label.team", "user"], ids=["told by its values", "not told by its values"])
async def test_the_first_override_that_fits_is_the_limit_everywhere(start, shared, provider, logged, by):
    overrides = [{"match": {"labels": {"team": team}}, "cost": cost} for team, cost in [("research", 0.5), ("r*", 9)]]
    budgets = {"teams": {"cost": 0.06, "per": "month", "by": [by], "warn_at": "80%", "overrides": overrides}}
    provider.play(NICKEL)
    outcomes = {}
    for team in ("research", "sales"):
        proxy = await start(flags=shared | {"labels": {"team": team}}, budgets=budgets)
        replies = [await proxy.ask("chat", f"{team}-{n}", user=team, max_tokens=3333) for n in range(2)]
        outcomes[team] = [reply.status for reply in replies]
    console = await start(flags=shared | {"labels": {"team": "rota"}}, budgets=budgets)

    assert outcomes == {"research": [200, 200], "sales": [200, 400]}
    shown = [(row["by"][by], row["limit"], row["warning"]) for row in await rows(console)]
    assert shown == [("sales", "0.06", True), ("research", "0.5", False)]
    assert [(line["by"][by], line["limit"]) for line in logged("budget_warning")] == [("sales", "0.06")]
    assert await console.metric("runbrake_budget_limit") == pytest.approx(0.06 if by == "user" else 0.56)


async def test_a_budget_is_counted_since_its_first_load_on_any_replica(start, shared, clock, runbrake):
    clock.advance(period_end("day", clock()) + 3600 - clock())
    loaded = clock()
    budgets = {"daily": DAILY, "burst": DAILY | {"per": "2h"}}
    await (await start(flags=shared, budgets=budgets)).ask()
    clock.advance(60)
    later = await start(flags=shared, budgets=budgets)

    found = await rows(later)

    assert [datetime.fromisoformat(row["counted_since"]).timestamp() for row in found] == [loaded] * 2
    if shared["store"].startswith("sqlite"):
        arguments = "budgets", "--admin", later.admin_url.removeprefix("http://")
        printed = await asyncio.to_thread(runbrake, *arguments, environment={"RUNBRAKE_ADMIN_TOKEN": TOKEN})
        assert printed.stdout.count(f"counted since {found[0]['counted_since']}") == 2
    clock.advance(86400)
    assert [row["counted_since"] == row["starts"] for row in await rows(later)] == [True, True]


async def test_a_count_that_an_older_release_began_claims_no_later_start(start, shared, clock):
    store = await open_store(shared["store"], shared["tenant"])
    for name, at in [("today", clock()), ("longer", clock()), ("longer", clock() - 86400)]:
        counter = Counter(Slot(period_end("day", at), name, "day", {}).key, 9)
        await store.books.reserve([Hold(f"{name} {at}", "run", 1, [counter], clock() + 60)], clock())
    await store.close()

    found = {
        row["name"]: row for row in await rows(await start(flags=shared, budgets={"today": DAILY, "longer": DAILY}))
    }

    assert found["today"]["counted_since"] is None
    assert found["longer"]["counted_since"] == found["longer"]["starts"]


async def test_many_users_crowd_out_no_other_row(start, shared, provider, monkeypatch):
    for module in ("sqlite", "redis"):
        monkeypatch.setattr(f"runbrake.store.{module}.quotas.BOARD_SIZE", 2)
    proxy = await start(flags=shared, budgets={"each": DAILY | {"by": ["user"]}, "all": DAILY | {"cost": 99}})

    for user, output in [("a", 100), ("b", 400), ("c", 300), ("d", 200), ("a", 400)]:
        provider.play(Turn("Done.", output=output))
        await proxy.ask("chat", user, user=user)

    assert [row["by"].get("user") for row in await rows(proxy)] == ["a", "b", None]
