"""A person raises one counter of a shared budget, for this period."""

import asyncio
import uuid
from decimal import Decimal

import pytest

from runbrake.core.accounting.periods import period_end
from runbrake.store.quotas import GRANTS_LISTED, MAX_GRANT_ENDS
from runbrake.store.redis.connection import Connection
from tests.support.operator import done, send
from tests.support.provider import Turn

NICKEL = Turn("Done.", output=3300)
TEAM = {"label.team": "research"}
TEAMS = {"cost": 0.06, "per": "month", "by": ["label.team"]}
KINDS = pytest.mark.parametrize(
    ("budget", "by"),
    [(TEAMS, TEAM), (TEAMS | {"per": "10m"}, TEAM), (TEAMS | {"by": ["user"]}, {"user": "ann"})],
    ids=["plain", "sliding", "by user"],
)


async def grant(proxy, by=TEAM, key=None, **body):
    return await done(proxy, "POST", "budgets/teams/grant", {"by": by, **body}, key)


async def rows(proxy):
    return (await proxy.api("budgets"))["budgets"]


async def spend(proxy, trajectory="run-1"):
    return (await proxy.ask("chat", trajectory, user="ann", max_tokens=3333)).headers.get("X-Runbrake-Outcome")


@KINDS
async def test_a_stopped_run_goes_on_after_a_grant_on_another_replica(fleet, provider, logged, budget, by):
    one, other = await fleet(budgets={"teams": budget})
    provider.play(NICKEL)
    assert [await spend(one) for _ in range(2)] == [None, "shared_budget"]

    row = await grant(other, by, cost="0.05", note="a launch", actor="ann")

    assert (row.pop("currency"), row["limit"], row["granted"]) == ("USD", "0.11", "0.05")
    assert [each | {"at": ""} for each in row["grants"]] == [
        {"at": "", "amount": "0.05", "note": "a launch", "actor": "ann"}
    ]
    [listed] = await rows(one)
    assert listed | {"starts": ""} == row | {"starts": ""}
    assert await one.metric("runbrake_budget_limit") == 0.11
    assert [(line["by"], line["amount"], line["actor"]) for line in logged("budget_granted")] == [(by, "0.05", "ann")]
    assert await spend(one) is None
    assert await spend(one) == "shared_budget"
    assert provider.bill <= Decimal("0.11")


@KINDS
async def test_a_grant_is_listed_before_any_spend_and_ends_with_its_period(fleet, clock, budget, by):
    clock.advance(period_end("month", clock()) + 60 - clock())
    one, other = await fleet(budgets={"teams": budget | {"cost": 0}})
    ends = clock() + 600 if budget["per"] == "10m" else period_end("month", clock())

    await grant(one, by, cost=5)

    clock.advance(ends - 1 - clock())
    assert [(row["by"], row["limit"], row["used"]) for row in await rows(other)] == [(by, "5", "0")]
    assert await spend(other) is None
    clock.advance(2)
    assert await spend(other) == "shared_budget"
    assert all((row["granted"], row["grants"]) == ("0", []) for row in await rows(other))


async def test_a_grant_adds_to_an_override_and_to_no_other_counter(start, provider):
    budgets = {"teams": TEAMS | {"overrides": [{"match": {"labels": {"team": "research"}}, "cost": 2}]}}
    sales = await start(flags={"labels": {"team": "sales"}}, budgets=budgets)
    provider.play(NICKEL)

    assert (await grant(sales, cost="$1"))["limit"] == "3"

    assert [await spend(sales) for _ in range(2)] == [None, "shared_budget"]
    assert [(row["limit"], row["granted"]) for row in await rows(sales)] == [("0.06", "0"), ("3", "1")]


async def test_a_budget_that_counts_calls_is_granted_calls(fleet):
    budget = {"calls": 1, "cost": 9, "tool": "call_external_api", "per": "month", "by": ["header.X-Shop"]}
    one, other = await fleet(budgets={"teams": budget})

    row = await grant(one, {"header.X-Shop": "north"}, calls=2)

    assert (row["unit"], row["limit"], row["granted"]) == ("calls", "3", "2")
    replies = [await other.post("/partner/v1/quote", headers={"X-Shop": "north"}) for _ in range(4)]
    assert [reply.status for reply in replies] == [200, 200, 200, 402]


@KINDS
async def test_grants_at_once_all_count_and_a_repeated_key_counts_once(fleet, logged, budget, by):
    replicas = await fleet(budgets={"teams": budget})

    await asyncio.gather(*(grant(proxy, by, cost=1) for proxy in replicas * 12))
    answers = await asyncio.gather(*(grant(proxy, by, "the same", cost=100) for proxy in replicas * 4))

    assert sum(not answer.get("repeated") for answer in answers) == 1
    for body in ({"by": by, "cost": 7}, {"by": dict.fromkeys(by, "another"), "cost": 100}):
        assert (await send(replicas[0], "POST", "budgets/teams/grant", body, key="the same"))[0] == 409
    [row] = await rows(replicas[1])
    assert (row["granted"], len(row["grants"]), row["grants"][-1]["amount"]) == ("124", GRANTS_LISTED, "100")
    assert len(logged("budget_granted")) == 25


async def test_a_key_counts_once_even_in_the_next_period(start, clock):
    proxy = await start(budgets={"teams": {"cost": 1, "per": "hour"}})
    await grant(proxy, {}, "the same", cost=5)

    clock.advance(3600)

    assert (await grant(proxy, {}, "the same", cost=5))["granted"] == "0"


async def test_what_a_counter_can_be_granted_is_bounded(fleet, clock):
    proxy, _ = await fleet(budgets={"teams": {"cost": 1, "per": "1d"}, "monthly": {"cost": 1, "per": "month"}})
    for _ in range(MAX_GRANT_ENDS):
        await grant(proxy, {}, cost=1)
        clock.advance(1)

    assert (await send(proxy, "POST", "budgets/teams/grant", {"cost": 1}))[0] == 409
    statuses = [(await send(proxy, "POST", "budgets/monthly/grant", {"cost": "1e9"}))[0] for _ in range(3)]
    assert statuses == [200, 200, 409]


async def test_a_grant_adds_no_round_trip_to_a_step(start, redis_url, monkeypatch):
    flags = {"store": redis_url("standalone"), "tenant": uuid.uuid4().hex}
    proxy = await start(flags=flags, budgets={"teams": {"cost": 100, "per": "month"}})
    await grant(proxy, {}, cost=1)
    await proxy.ask()
    commands = []
    command = Connection.command
    monkeypatch.setattr(Connection, "command", lambda store, *words: commands.append(words) or command(store, *words))

    await proxy.ask(prompt="Go on")

    [reading] = [str(words) for words in commands if ":grants:" in str(words)]
    assert ":used" in reading


@pytest.mark.parametrize(
    ("name", "body", "status", "named"),
    [
        ("team", {"by": TEAM, "cost": 1}, 404, "did you mean 'teams'"),
        ("teams", {"cost": 1}, 400, "split by label.team"),
        ("teams", {"by": {"team": "research"}, "cost": 1}, 400, "split by label.team"),
        ("teams", {"by": TEAM | {"user": "ann"}, "cost": 1}, 400, "split by label.team"),
        ("teams", {"by": {"label.team": ""}, "cost": 1}, 400, "needs a value"),
        ("teams", {"by": {"label.team": 7}, "cost": 1}, 400, "`by.label.team`"),
        ("teams", {"by": TEAM, "calls": 1}, 400, "not `calls`"),
        ("teams", {"by": TEAM}, 400, "`cost` or `calls`"),
        ("teams", {"by": TEAM, "cost": 1, "calls": 1}, 400, "`cost` or `calls`"),
        ("teams", {"by": TEAM, "cost": "-1"}, 400, "negative"),
        ("teams", {"by": TEAM, "cost": "£1"}, 400, "USD"),
        ("all", {"by": TEAM, "cost": 1}, 400, "not split"),
    ],
)
async def test_a_bad_grant_is_explained_and_changes_nothing(start, name, body, status, named):
    proxy = await start(budgets={"teams": TEAMS, "all": {"cost": 1, "per": "month"}})

    found, answer = await send(proxy, "POST", f"budgets/{name}/grant", body)

    assert (found, named in answer["error"]) == (status, True), answer
    assert [row["granted"] for row in await rows(proxy)] == ["0"]
