"""What waits for a person, and what they decide, shows in the metrics and the log."""

import asyncio
import uuid

from runbrake.relay import paused
from tests.support.provider import Turn, asks, call
from tests.support.proxy import eventually

PAUSES = "{limits: {steps: 0}, on_limit: pause}"


async def test_each_pause_and_decision_is_counted_and_logged_without_arguments(start, provider, logged, clock):
    proxy = await start("{limits: {steps: 0}, on_limit: pause, rules: [{name: all, tool: refund, approve: true}]}")
    assert 'runbrake_decisions_total{decision="timed_out",policy="test"} 0.0' in await proxy.metrics()
    provider.play(asks(*(call("refund", to=f"private-{number}") for number in range(3))), Turn("Done."))
    asking = asyncio.create_task(proxy.ask())

    await proxy.pending()
    await proxy.act("grant", json={"steps": 2, "actor": "ada", "note": "nearly done"})
    first, second, third = await proxy.pending(count=3)
    await proxy.act("approve", json={"pending": first["id"], "actor": "bo"})
    await proxy.act("deny", json={"pending": second["id"], "note": "no"})
    clock.advance(26 * 60)
    await asking

    assert [await proxy.metric("runbrake_pauses_total", kind=kind) for kind in ("limit", "call")] == [1, 3]
    decisions = ["granted", "approved", "denied", "timed_out"]
    assert [await proxy.metric("runbrake_decisions_total", decision=each) for each in decisions] == [1] * 4
    pauses, decided = logged("trajectory_paused"), logged("trajectory_decided")
    assert [(line["limit"], line["tool"]) for line in pauses] == [("steps", None)] + [(None, "refund")] * 3
    assert [(line["decision"], line["actor"], line["note"]) for line in decided] == [
        ("granted", "ada", "nearly done"),
        ("approved", "bo", ""),
        ("denied", "", "no"),
        ("timed_out", "", ""),
    ]
    assert (decided[0]["granted"], decided[3]["pending"]) == ({"steps": 2}, third["id"])
    assert "private" not in f"{pauses} {decided}"


async def test_a_console_counts_every_paused_run_and_a_sidecar_of_a_fleet_those_that_wait_in_it(
    start, store_url, monkeypatch
):
    monkeypatch.setattr(paused, "MAX_PAUSED", 2)
    flags = {"store": store_url("standalone"), "tenant": uuid.uuid4().hex}
    proxy, console = await start(PAUSES, flags), await start("", flags | {"admin_only": True})
    asking = [asyncio.create_task(proxy.ask()) for _ in range(2)]

    async def shows(process, name, value):
        return await process.metric(f"runbrake_{name}") == value

    await eventually(lambda: shows(proxy, "waiting_requests", 2))
    assert (await proxy.ask(trajectory="run-2")).status == 503
    await eventually(lambda: shows(console, "paused_trajectories", 2))
    assert await shows(proxy, "paused_trajectories", 1)
    assert await shows(proxy, "waiting_turned_away_total", 1)

    await console.act("grant", json={"steps": 2})
    await asyncio.gather(*asking)
    assert await shows(proxy, "waiting_requests", 0)
    await eventually(lambda: shows(console, "paused_trajectories", 1))


async def test_a_sidecar_with_its_own_store_counts_a_paused_run_whose_client_has_left(start):
    proxy = await start(PAUSES)
    asking = asyncio.create_task(proxy.ask())
    await proxy.pending()
    asking.cancel()

    async def nobody_waits():
        return not await proxy.metric("runbrake_waiting_requests")

    await eventually(nobody_waits)
    assert await proxy.metric("runbrake_paused_trajectories") == 1
