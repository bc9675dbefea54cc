"""Agents with no id that start their task again: after a stop, or after a first request that failed."""

import pytest
from aiohttp import web

from tests.support.agent import ERRORS
from tests.support.provider import Turn, asks, call
from tests.support.teams import TASK, conversations, lost, member, stepped, trajectories_of

WINDOW = {"restart_window": "30s"}


async def stopped(agent, outcome="step_limit"):
    with pytest.raises(ERRORS, match=outcome):
        await agent.run()
    return agent.responses[-1].headers["X-Trajectory-Id"]


@pytest.mark.parametrize("policy", ["{limits: {steps: 2}}", "{limits: {steps: 2}, scope: turn}"])
async def test_a_restart_gets_the_stop_until_the_window_ends(start, provider, clock, policy):
    one, other = [await start(policy, trajectories=WINDOW) for _ in range(2)]
    provider.script = lambda asked: asks(call("read", page=asked.turns))
    first = await stopped(member(one, "chat", "clerk"))

    for style in ("chat", "anthropic", "gemini"):
        clock.advance(9)
        assert await stopped(member(other, style, "clerk")) == first
    assert len(provider.asked) == 2

    assert await stepped(member(other, "chat", "clerk", "Another task.")) != first
    clock.advance(4)
    assert await stepped(member(other, "chat", "clerk")) != first
    assert await lost(one, other) == 0


async def test_any_conversation_that_got_the_stop_may_restart(start, provider):
    proxy = await start("limits: {steps: 2}", trajectories=WINDOW)
    provider.play(asks(call("delegate", task=TASK)), asks(call("read")))
    first = await stepped(member(proxy, "chat", "lead"))

    assert [await stopped(member(proxy, "chat", "worker", TASK)) for _ in range(2)] == [first] * 2
    assert await stepped(member(proxy, "chat", "lead")) != first


async def test_with_no_window_a_restart_is_counted_and_logged(start, provider, logged):
    proxy = await start("limits: {steps: 1}")
    provider.play(asks(call("read")))
    first = await stopped(member(proxy, "chat", "clerk"))

    second = await stepped(member(proxy, "chat", "clerk"))

    assert second != first
    assert [(line["trajectory"], line["restarts"]) for line in logged("restart_window")] == [(second, first)]
    assert await lost(proxy) == 1


@pytest.mark.parametrize("settings", [{}, {"restart_window": "1s"}, {"relate": "shadow"}, {"relate": "disabled"}])
async def test_after_a_kill_the_window_is_ten_seconds_from_its_first_delivery(start, provider, clock, settings):
    proxy = await start(trajectories=settings)
    provider.play(asks(call("read")))
    agent = member(proxy, "chat", "clerk")
    await agent.use_tools((await agent.step())[1])
    [first] = trajectories_of(agent)
    await proxy.act("stop", first)
    clock.advance(120)
    await stopped(agent, "killed")

    clock.advance(9)
    assert await stopped(member(proxy, "chat", "clerk"), "killed") == first
    clock.advance(2)
    assert await stepped(member(proxy, "chat", "clerk")) != first


async def test_a_resumed_run_takes_no_restart(start, provider):
    proxy = await start("limits: {steps: 1}", trajectories=WINDOW)
    provider.play(asks(call("read")))
    first = await stopped(member(proxy, "chat", "clerk"))
    await proxy.act("resume", first)

    assert await stepped(member(proxy, "chat", "clerk")) != first


def failing_in_chat(asked):
    if asked.format == "chat":
        return web.json_response({"error": {"message": "No such model."}}, status=404)
    return Turn("Done.")


async def test_a_first_request_that_fails_stays_in_its_trajectory_on_a_fallback_model(start, provider):
    proxy = await start()
    provider.script = failing_in_chat
    first = await stopped(member(proxy, "chat", "clerk"), "No such model")

    assert await stepped(member(proxy, "anthropic", "clerk")) == first
    assert await stepped(member(proxy, "anthropic", "clerk")) != first
    assert conversations(await proxy.trajectory(first)) == [("main", "first", 0), ("main", "retry", 1)]


async def test_a_sub_agent_whose_first_request_fails_keeps_its_claim(start, provider):
    proxy = await start()
    provider.play(asks(call("delegate", task=TASK)))
    first = await stepped(member(proxy, "chat", "lead"))
    provider.script = failing_in_chat

    assert [await stopped(member(proxy, "chat", "worker", TASK), "No such model") for _ in range(2)] == [first] * 2
    assert await stepped(member(proxy, "anthropic", "worker", TASK)) == first
    assert [role for role, _, _ in conversations(await proxy.trajectory(first))] == ["main", "sub_agent", "sub_agent"]
