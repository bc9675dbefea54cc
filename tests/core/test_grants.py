"""A grant adds exactly what it says to a run's limits, resets no count, and raises no guardrail."""

import asyncio

import pytest

from tests.support.provider import Turn, asks, call
from tests.support.proxy import TOKEN, eventually

QUOTE = "/partner/v1/quote"


async def passing(request, most=10):
    """Count the requests that pass before the first one that does not."""
    for count in range(most):
        if not (await request()).ok:
            return count
    return most


def with_key(key):
    return {"Authorization": f"Bearer {TOKEN}", "Idempotency-Key": key}


async def test_a_grant_lifts_the_stop_that_it_cures_and_no_other_count_starts_afresh(start):
    proxy = await start("limits: {steps: 2, tokens: 1m}\ntools: {call_external_api: {calls: 1}}")
    await proxy.post(QUOTE)
    assert await passing(proxy.ask) == 2

    in_vain = await proxy.act("grant", json={"tokens": "5k"})
    cured = await proxy.act("grant", json={"steps": 3, "note": "Go on.", "actor": "ops"})

    assert (in_vain["state"], "does not cure step_limit" in in_vain["notice"]) == ("stopped", True)
    assert (cured["state"], cured["granted"]) == ("answered", {"steps": 3, "tokens": 5000})
    assert (
        cured["events"][-1].items() >= {"type": "limits_granted", "steps": 3, "note": "Go on.", "actor": "ops"}.items()
    )
    assert ((await proxy.post(QUOTE)).status, await passing(proxy.ask)) == (402, 3)


@pytest.mark.parametrize(
    ("policy", "body"),
    [
        ("tools: {call_*: {calls: 1}}", {"tools": {"call_external_api": 2}}),
        ("limits: {tool_calls: 1}", {"tool_calls": 2}),
        ("rules: [{name: quotes, tool: call_*, calls: 1}]", {"rules": {"quotes": 2}}),
    ],
)
async def test_a_grant_of_calls_lifts_the_stop_for_too_many_refusals(start, partner, policy, body):
    proxy = await start(policy)
    for _ in range(7):
        await proxy.post(QUOTE)
    assert (await proxy.trajectory())["outcome"] == "refusal_limit"

    await proxy.act("grant", json=body)

    assert (await passing(lambda: proxy.post(QUOTE)), len(partner.requests)) == (2, 3)


async def test_a_banned_tool_that_is_granted_a_call_runs_once_in_the_reply_and_at_its_endpoint(start, provider):
    proxy = await start("tools: {call_external_api: {calls: 0}}")
    await proxy.ask()
    await proxy.act("grant", json={"tools": {"call_external_api": 1}})
    provider.play(asks(call("call_external_api")))

    assert b"call_external_api" in (await proxy.ask()).data
    assert await passing(lambda: proxy.post(QUOTE)) == 1


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ({"cost": "2.00"}, "sets no `cost`"),
        ({"steps": 1, "duration": "1m"}, "sets no `duration`"),
        ({"tools": {"deploy": 1}}, "name that in `rules`"),
        ({"rules": {"other": 1}}, "has no rule 'other'"),
        ({}, "adds to at least one"),
        ({"steps": 0}, "adds to at least one"),
        ({"steps": -1}, "is negative"),
        ({"steps": 1.5}, "not a whole number"),
        ({"steps": True}, "not a whole number"),
        ({"cost": "£2"}, "not an amount in USD"),
        ({"duration": 60}, "with a unit"),
        ({"step": 1}, "takes `note`, `actor`, `steps`"),
        ({"steps": 1, "actor": "two\nlines"}, "on one line"),
        ([], "is a JSON object"),
    ],
)
async def test_a_grant_that_cannot_be_made_says_why_and_changes_nothing(start, body, problem):
    proxy = await start("limits: {steps: 1}\nrules: [{name: once, tool: deploy, calls: 1}]")
    await proxy.ask()

    answer = await proxy.act("grant", status=400, json=body)

    assert (problem in answer["error"], (await proxy.trajectory())["granted"]) == (True, {})


async def test_a_grant_that_repeats_its_key_counts_once_across_replicas(fleet):
    replicas = await fleet("limits: {steps: 1}")
    await replicas[0].ask()

    await asyncio.gather(*(each.act("grant", json={"steps": 2}, headers=with_key("k")) for each in replicas * 2))

    await replicas[0].act("grant", status=409, json={"steps": 3}, headers=with_key("k"))
    assert await passing(replicas[1].ask) == 2


async def test_too_little_leaves_the_same_pause_and_a_second_answer_to_it_is_refused(start):
    proxy = await start("on_limit: pause\nlimits: {cost: 0.001, output_tokens: 1000}")
    request = asyncio.create_task(proxy.ask())
    [pause] = await proxy.pending()
    assert "use `grant`" in (await proxy.act("approve", status=400))["error"]
    assert "paused" in (await proxy.act("resume", status=409))["error"]

    too_little = await proxy.act("grant", json={"cost": "0.001"})
    [still] = too_little["pending"]
    assert (still["id"], f"needs at least {still['needs']['cost']} more" in too_little["notice"]) == (pause["id"], True)
    await proxy.act("grant", json=still["needs"] | {"pending": pause["id"]})
    await proxy.act("grant", status=409, json={"cost": 1, "pending": pause["id"]})

    assert (await request).status == 200


async def test_a_guardrail_stops_where_the_policy_would_pause_and_no_grant_lifts_that(start):
    guardrails = [{"name": "platform", "limits": {"steps": 1}}]
    proxy = await start("on_limit: pause\nlimits: {steps: 1}", guardrails=guardrails)
    assert await passing(proxy.ask) == 1

    answer = await proxy.act("grant", json={"steps": 5})

    assert (answer["state"], answer["guardrail"], await passing(proxy.ask)) == ("stopped", "platform", 0)


async def test_a_grant_of_time_reaches_a_call_in_flight(start, provider, partner):
    proxy = await start("limits: {duration: 1s}")
    await proxy.ask()
    may_answer = asyncio.Event()

    async def slowly(_):
        await may_answer.wait()
        return Turn("Done.")

    provider.script = slowly
    request = asyncio.create_task(proxy.ask(prompt="More"))
    await eventually(lambda: provider.open)
    await proxy.act("grant", json={"duration": "1h"})

    # The same limit cuts this later run, so by then the first one's timer has fired.
    assert (await proxy.ask(trajectory="later")).headers["X-Runbrake-Outcome"] == "time_limit"
    may_answer.set()
    assert (await request).status == 200


async def test_a_grant_to_a_parent_frees_the_children_that_its_limit_has_stopped(start):
    proxy = await start("limits: {tokens: 200, output_tokens: 20}")
    await proxy.ask(trajectory="job")

    def child():
        return proxy.ask(trajectory="part", headers={"X-Parent-Trajectory-Id": "job"})

    assert await passing(child) < 10
    await proxy.act("grant", "job", json={"tokens": 1000})
    await proxy.act("grant", "part", json={"tokens": 1000})

    assert (await child()).status == 200


async def test_the_read_token_may_get_and_nothing_else(start):
    proxy = await start("limits: {steps: 1}", {"read_token": "fake-read-token"})
    await proxy.ask()
    headers = {"Authorization": "Bearer fake-read-token"}

    for action in ("stop", "resume", "verdict", "grant", "approve", "deny"):
        await proxy.act(action, status=403, json={"steps": 1}, headers=headers)

    async with proxy.http.get(f"{proxy.admin_url}/api/status", headers=headers) as reply:
        assert ((await reply.json())["read_only"], (await proxy.api("status"))["read_only"]) == (True, False)
