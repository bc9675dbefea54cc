"""Probes, metrics, the API, and how a trajectory is closed."""

import pytest

from tests.support.provider import Turn, asks, call
from tests.support.proxy import TOKEN, eventually


async def status(proxy, path, token=None):
    async with proxy.http.get(
        proxy.admin_url + path, headers={"Authorization": f"Bearer {token}"} if token else {}
    ) as reply:
        return reply.status


@pytest.mark.parametrize("configured", [TOKEN, None])
async def test_probes_and_metrics_are_open_and_the_api_is_not(start, configured):
    proxy = await start(flags={"admin_token": configured})
    await proxy.ask()

    assert [await status(proxy, path) for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3
    found = [await status(proxy, "/api/trajectories/run-1", token) for token in (None, "wrong", "None", TOKEN)]
    assert found == [401, 401, 401, 200 if configured else 401]


async def test_idle_trajectories_are_closed_and_counted_once(start, provider, clock, logged):
    proxy = await start(trajectories={"idle": "1m"})
    provider.play(Turn("Done."), asks(call("search_web")), Turn("Done."))
    await proxy.ask("chat", "answered")
    await proxy.ask("chat", "left")

    async def closed(trajectory, times):
        return [event["type"] for event in (await proxy.trajectory(trajectory))["events"]].count("closed") == times

    clock.advance_with_timers(60)
    await eventually(lambda: closed("left", 1))
    assert [(line["trajectory"], line["outcome"]) for line in logged("trajectory_ended")] == [
        ("answered", "completed"),
        ("left", "abandoned"),
    ]

    await proxy.ask("chat", "left")
    clock.advance_with_timers(60)
    await eventually(lambda: closed("left", 2))
    assert (await proxy.trajectory("left"))["outcome"] == "completed"
    assert [await proxy.metric("runbrake_trajectories_total", outcome=o) for o in ("completed", "abandoned")] == [1, 1]
    assert await proxy.metric("runbrake_trajectory_steps_bucket", le="1.0") == 2
    assert await proxy.metric("runbrake_trajectory_cost_count", policy="test") == 2


async def test_a_trajectory_is_deleted_after_keep(start):
    proxy = await start("limits: {steps: 1}", trajectories={"idle": "100ms", "keep": "1s"})
    await proxy.ask()

    async def is_gone():
        return await status(proxy, "/api/trajectories/run-1", TOKEN) == 404

    await eventually(is_gone)
    assert (await proxy.ask()).status == 200


async def test_a_model_cannot_add_series_without_end(start, provider):
    proxy = await start("tools: {search_web: {calls: 9}}")
    provider.play(asks(call('"}\nforged 1'), *(call(f"tool_{n}") for n in range(300)), call("search_web")))

    await proxy.ask()

    assert (await proxy.metrics()).count("\nrunbrake_tool_calls_total{") == 102
    assert await proxy.metric("runbrake_tool_calls_total", tool="(other)") == 201
    assert await proxy.metric("runbrake_tool_calls_total", tool="search_web", verdict="granted") == 1
