"""A budget for each end user, and the ledger by user."""

import asyncio
import json
from decimal import Decimal

import pytest

from runbrake.core.end_users import named_in
from tests.support import critic
from tests.support.provider import Turn
from tests.support.proxy import KEY, TOKEN

EACH = {"each": {"cost": 0.06, "per": "month", "by": ["user"]}}
NICKEL = Turn("Done.", output=3300)


async def used(proxy):
    return {row["by"].get("user"): Decimal(row["used"]) for row in (await proxy.api("budgets"))["budgets"]}


async def test_each_user_has_a_budget_in_every_format_and_no_metric_names_one(fleet, provider):
    one, other = await fleet(budgets=EACH)
    provider.play(NICKEL)

    replies = [
        await one.ask("chat", "a", user="ann@example.com"),
        await other.ask("responses", "b", safety_identifier="ann@example.com"),
        await one.ask("anthropic", "c", metadata={"user_id": "bo@example.com"}, max_tokens=3333),
    ]

    assert [reply.headers.get("X-Runbrake-Outcome") == "shared_budget" for reply in replies] == [False, True, False]
    spent = await used(other)
    assert (list(spent), sum(spent.values())) == (["ann@example.com", "bo@example.com"], provider.bill)
    assert "example.com" not in await one.metrics()
    assert await one.metric("runbrake_budget_used", by="user=*") == float(spent["ann@example.com"])


async def test_what_names_no_user_spends_from_its_runs(start, provider):
    policy = "{critique: {}, tools: {partner: {price: 0.01}}}"
    proxy = await start(policy, budgets={"each": EACH["each"] | {"cost": 9}}, ledger={"users": True})
    _, critics = critic.play(provider, [Turn("Done.")], [critic.PASS])

    replies = [
        await proxy.ask(user="ann"),
        await proxy.post("/partner/x"),
        await proxy.post("/openai/v1/embeddings", json={"model": "test-model", "input": "some words"}),
        await proxy.ask("gemini", "child", {"X-Parent-Trajectory-Id": "run-1"}),
    ]

    assert ([reply.status for reply in replies], len(critics)) == ([200] * 4, 2)
    assert await used(proxy) == {"ann": provider.bill + Decimal("0.01")}
    rows = (await proxy.api("spend?by=user"))["rows"]
    assert {row["by"]["user"]: Decimal(row["cost"]) for row in rows} == await used(proxy)


@pytest.mark.parametrize(("missing", "status"), [("refuse", 400), ("skip", 200)])
async def test_a_request_with_no_user(start, provider, missing, status):
    proxy = await start(budgets={"each": EACH["each"] | {"missing": missing}})

    reply = await proxy.ask()

    assert (reply.status, b"safety_identifier" in reply.data, await used(proxy)) == (status, status == 400, {})


def claude_code(**parts):
    return json.dumps({"device_id": "d1", "account_uuid": "", "session_id": "s1"} | parts)


@pytest.mark.parametrize(
    ("given", "name"),
    [
        (" Ann ", "Ann"),
        (42, "42"),
        (0, "0"),
        (True, ""),
        ("  ", ""),
        (["ann"], ""),
        ("{not json", "{not json"),
        ('{"id": 1}', '{"id": 1}'),
        ('{"session_id": "s1", "id": 1}', '{"id": 1}'),
        (claude_code(), "d1"),
        (claude_code(account_uuid="a1"), "a1"),
        ("user_0af3_account__session_77-ab", "0af3"),
        ("user_0af3_account_12-cd_session_77-ab", "12-cd"),
    ],
)
def test_the_name_of_a_user(given, name):
    assert named_in([None, given]) == name


async def test_a_name_that_cannot_be_shown_still_has_a_budget_of_its_own(start, provider):
    proxy = await start(budgets={"each": EACH["each"] | {"missing": "skip", "cost": 9}})
    names = ["x" * 5000, "x" * 5001, "a\x1b[2J", "\ud800", KEY]

    for number, name in enumerate(names * 2):
        assert (await proxy.ask("chat", f"run-{number}", {"Authorization": f"Bearer {KEY}"}, user=name)).status == 200

    assert [name[:7] for name in await used(proxy)] == ["digest:"] * len(names)


async def test_no_name_is_stored_unless_something_counts_by_user(start, provider, tmp_path):
    proxy = await start(budgets={"all": {"cost": 1, "per": "10m"}})

    await proxy.ask(user="ann@example.com")

    assert (await proxy.settled())["steps"] == 1
    assert not any(b"example.com" in path.read_bytes() for path in tmp_path.glob("store.db*"))


@pytest.mark.parametrize("kind", ["sqlite", "cluster"])
async def test_spend_by_user_is_the_end_users_only_where_the_ledger_keeps_them(
    start, provider, store_url, runbrake, monkeypatch, kind
):
    monkeypatch.setattr("runbrake.store.sqlite.quotas.LEDGER_PAGE", 1)
    flags = {"store": store_url(kind), "tenant": f"ledger-{id(provider)}", "labels": {"user": "svc"}}
    before, after = await start(flags=flags), await start(flags=flags, ledger={"users": True})
    await before.ask("chat", "a", user="ann")
    await before.api("spend")
    for number, user in enumerate(["ann", "ann", "=bo é/"]):
        await after.ask("chat", f"run-{number}", user=user)

    async def calls(proxy, by):
        return {tuple(row["by"].values()): row["calls"] for row in (await proxy.api(f"spend?by={by}"))["rows"]}

    assert await calls(after, "user,label.user") == {("ann", "svc"): 2, ("=bo é/", "svc"): 1, ("", "svc"): 1}
    assert await calls(before, "user") == {("svc",): 4}
    if kind == "sqlite":
        arguments = "spend", "--by", "user", "--csv", "--admin", after.admin_url.removeprefix("http://")
        printed = await asyncio.to_thread(runbrake, *arguments, environment={"RUNBRAKE_ADMIN_TOKEN": TOKEN})
        assert [line.split(",")[0] for line in printed.stdout.splitlines()] == ["user", "ann", "", "'=bo é/"]
    monkeypatch.setattr("runbrake.admin.spend.MAX_USER_ROWS", 1)
    assert await calls(after, "user") == {("(others)",): 3, ("",): 1}
