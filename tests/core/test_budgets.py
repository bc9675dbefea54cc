"""Shared budgets: no policy, replica or fresh id gets round them."""

import asyncio
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from aiohttp import web

from runbrake.core.accounting.periods import period_end
from tests.support.agent import ERRORS
from tests.support.provider import Turn, asks, call
from tests.support.proxy import eventually

TEAM = {"team-month": {"cost": 0.50, "per": "month", "by": ["label.team"], "warn_at": "80%"}}
RESEARCH = {"labels": {"team": "research"}}
NICKEL = Turn("Done.", output=3300)


@pytest.mark.parametrize("fields", [{"max_tokens": 3333}, {}], ids=["capped", "uncapped"])
async def test_50_trajectories_at_once_never_pass_the_budget(fleet, provider, logged, fields):
    replicas = await fleet(budgets=TEAM)
    provider.play(NICKEL)

    replies = await asyncio.gather(*(replicas[n % 2].ask("chat", f"run-{n}", **fields) for n in range(50)))

    assert Decimal("0.45") < provider.bill <= Decimal("0.50")
    assert (
        sorted(reply.headers.get("X-Runbrake-Outcome", "") for reply in replies) == [""] * 10 + ["shared_budget"] * 40
    )
    [budget] = (await replicas[1].api("budgets"))["budgets"]
    assert (Decimal(budget["used"]), budget["held"], budget["limit"]) == (provider.bill, "0", "0.5")
    assert (budget["name"], budget["by"], budget["warning"]) == ("team-month", {"label.team": "research"}, True)
    assert await replicas[0].metric("runbrake_budget_used", budget="team-month", by="label.team=research") == float(
        provider.bill
    )
    assert await replicas[0].metric("runbrake_budget_limit", budget="team-month") == 0.5
    assert 1 <= len(logged("budget_warning")) <= len(replicas)


async def test_the_stop_names_the_budget_and_lifts_by_itself(start, provider, style, clock, logged):
    budgets = {"hourly": {"cost": 0.001, "per": "hour"}}
    proxy = await start(budgets=budgets, trajectories={"idle": "1d"})
    provider.play(Turn("Too long", output=5000), Turn("Done."))

    for _ in range(2):
        with pytest.raises(ERRORS, match=r"shared_budget.*the shared budget .{1,2}hourly.*starts afresh at"):
            await proxy.agent(style, prompt="A long question. " * 20).run()
    assert ((await proxy.trajectory())["state"], len(logged("trajectory_ended"))) == ("stopped", 1)

    clock.advance(3600)
    assert await proxy.agent(style).run() == "Done."
    assert (await proxy.trajectory())["outcome"] == "completed"


async def test_budgets_are_split_by_header_and_policy_and_all_that_match_apply(start, provider):
    budgets = {
        "user": {"cost": 0.06, "per": "month", "by": ["header.X-User", "policy"]},
        "all": {"cost": 0.11, "per": "month"},
        "elsewhere": {"cost": 0, "per": "month", "match": {"labels": {"team": "sales"}}},
    }
    proxy = await start(budgets=budgets)
    provider.play(NICKEL)

    replies = [await proxy.ask("chat", f"run-{n}", {"x-user": user}) for n, user in enumerate(["ann", "bo", "cy"])]

    assert [reply.status for reply in replies] == [200, 200, 400]
    assert b"'all'" in replies[2].data
    listed = (await proxy.api("budgets"))["budgets"]
    assert [each["by"].get("header.x-user") for each in listed if each["name"] == "user"][-1] == "cy"
    assert {each["name"] for each in listed} == set(budgets)


@pytest.mark.parametrize(
    ("by", "remedy"), [("label.team", "--label team=VALUE"), ("header.x-user", "send the header x-user")]
)
async def test_a_request_that_lacks_a_by_value_is_refused_with_the_reason(start, provider, by, remedy):
    proxy = await start(budgets={"split": {"cost": 1, "per": "day", "by": [by]}})

    reply = await proxy.ask()

    assert (reply.status, reply.headers["x-should-retry"], provider.asked) == (400, "false", [])
    assert remedy in (await reply.json())["error"]["message"]
    assert (await proxy.post("/partner/free")).status == 200


async def test_a_budget_refuses_what_it_could_not_count(start, provider):
    proxy = await start(budgets={"all": {"cost": 1, "per": "day"}})

    replies = [await proxy.ask(model="brand-new"), await proxy.post("/openai/v1/batches", json={})]

    assert [(await reply.json())["runbrake"]["error"] for reply in replies] == ["unpriced_model", "unenforceable"]


async def test_tools_spend_from_it_too(fleet, provider, partner):
    async def answer(_):
        return web.Response(headers={"X-Tool-Cost": "0.10"})

    partner.answer = answer
    one, other = await fleet(
        "tools: {search_web: {price: 0.15}, call_external_api: {cost_per_call: 0.20}}", budgets=TEAM
    )
    provider.play(asks(*(call("search_web", page=n) for n in range(4))), Turn("Done."))

    assert (await one.post("/partner/v1/quote", "a")).status == 200
    agent = other.agent("anthropic", "b")
    await agent.run()
    refused = await one.post("/partner/v1/quote", "c")

    assert len(agent.ran) == 2
    assert "the shared budget 'team-month'" in provider.asked[-1].results[-1]
    assert (refused.status, len(partner.requests)) == (402, 1)
    [budget] = (await one.api("budgets"))["budgets"]
    assert (Decimal(budget["used"]), budget["held"]) == (provider.bill + Decimal("0.40"), "0")


async def test_a_failed_call_gives_its_hold_back(fleet, provider):
    proxy, _ = await fleet(budgets=TEAM)
    provider.play(web.json_response({"error": {}}, status=500))

    await proxy.ask()

    assert [(each["used"], each["held"]) for each in (await proxy.api("budgets"))["budgets"]] == [("0", "0")]


@pytest.mark.parametrize(("kind", "warnings"), [("sqlite", 1), ("standalone", 0)])
async def test_serve_warns_when_a_budget_is_per_process(start, store_url, logged, kind, warnings):
    await start(budgets=TEAM, flags={"store": store_url(kind), **RESEARCH})

    assert len(logged("budgets_not_shared")) == warnings


async def test_serve_warns_of_a_redis_that_evicts(start, servers, logged):
    await start(flags={"store": servers.standalone("maxmemory-policy allkeys-lru")[0]})

    [line] = await eventually(lambda: logged("store_warning"))
    assert "allkeys-lru" in line["warning"]
    assert "ElastiCache Serverless" in line["warning"]


@pytest.mark.parametrize(
    ("per", "now", "ends"),
    [
        ("hour", "2026-12-31T23:00:00", "2027-01-01T00:00:00"),
        ("day", "2028-02-28T23:59:59", "2028-02-29T00:00:00"),
        ("week", "2026-12-27T23:59:59", "2026-12-28T00:00:00"),
        ("week", "2026-12-28T00:00:00", "2027-01-04T00:00:00"),
        ("month", "2026-12-31T12:00:00", "2027-01-01T00:00:00"),
        ("month", "2027-02-01T00:00:00", "2027-03-01T00:00:00"),
    ],
)
def test_periods_are_calendar_periods_in_utc(per, now, ends):
    now, ends = (datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp() for text in (now, ends))

    assert period_end(per, now) == ends


async def test_a_tool_in_flight_is_a_hold_that_others_wait_for(fleet, provider, partner):
    gate = asyncio.Event()

    async def answer(_):
        await gate.wait()
        return web.Response(headers={"X-Tool-Cost": "0.01"})

    partner.answer = answer
    one, other = await fleet("tools: {partner: {cost_per_call: 0.50}}", budgets=TEAM)
    calling = asyncio.create_task(one.post("/partner/x", "a"))
    await eventually(lambda: partner.requests)
    asking = asyncio.create_task(other.ask("chat", "b"))

    assert [(each["used"], each["held"]) for each in (await other.api("budgets"))["budgets"]] == [("0", "0.5")]
    gate.set()
    assert ((await calling).status, (await asking).status) == (200, 200)
    assert Decimal((await one.api("budgets"))["budgets"][0]["used"]) == provider.bill + Decimal("0.01")
