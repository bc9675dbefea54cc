"""The store fails between a model call and its reply, whose calls spend from a shared budget."""

import asyncio
import json

import pytest

from tests.support.provider import Turn, asks, call
from tests.support.proxy import eventually
from tests.support.redis_servers import DURABLE

POLICY = "tools: {search: {price: 1}}"
FREE = {"test-model": {"input": 0, "output": 0}}
BUDGETS = {
    "plain": {"cost": "3.5", "per": "month"},
    "calls": {"calls": 3, "tool": "search", "per": "1h"},
}


@pytest.fixture
def outage(start, servers, provider):
    """Returns a proxy that has granted two calls, and its Redis, which dies while the model writes two more."""

    async def outage(budget, flags=None, **sections):
        url, [redis] = servers.standalone(*DURABLE)
        proxy = await start(POLICY, {"store": url} | (flags or {}), budgets={"all": budget}, prices=FREE, **sections)
        provider.play(two_calls())
        await proxy.ask(trajectory="earlier")

        def script(asked):
            provider.play(Turn("Done."))
            redis.kill()
            return two_calls()

        provider.script = script
        return proxy, redis

    return outage


def two_calls():
    return asks(call("search", page=1), call("search", page=2))


def calls_in(reply):
    return len(json.loads(reply.data)["choices"][0]["message"]["tool_calls"])


@pytest.mark.parametrize("kind", ["plain", pytest.param("calls", marks=pytest.mark.slow)])
async def test_the_reply_waits_out_a_blip_and_is_judged_on_the_true_level(outage, logged, kind):
    proxy, redis = await outage(BUDGETS[kind])
    asking = asyncio.create_task(proxy.ask())
    await eventually(lambda: logged("store_failed"))

    redis.start()

    assert calls_in(await asking) == 1
    assert [row["used"] for row in (await proxy.api("budgets"))["budgets"]] == ["3"]


@pytest.mark.slow
@pytest.mark.parametrize("style", ["chat", "anthropic-stream"])
async def test_a_longer_outage_lets_no_call_through_and_says_why(outage, style):
    proxy, redis = await outage(BUDGETS["plain"], trajectories={"wait": "0.3s"})

    reply = await proxy.ask(style)

    assert b"store_failed" in reply.data
    assert b"the shared budget 'all', which cannot be read" in reply.data
    assert b"page" not in reply.data
    redis.start()
    assert (await proxy.ask()).status == 200
    events = {event["type"] for event in (await proxy.settled())["events"]}
    assert events.isdisjoint({"call_granted", "call_refused"})


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "flags"), [("shadow", {}), ("enforce", {"on_store_error": "allow"})])
async def test_nothing_waits_for_a_budget_that_need_not_hold(outage, mode, flags):
    proxy, _ = await outage(BUDGETS["plain"] | {"mode": mode}, flags)

    assert calls_in(await proxy.ask()) == 2
