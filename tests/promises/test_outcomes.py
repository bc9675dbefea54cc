"""Every outcome is the same in the reply, the log, the API and the metric, and is counted once."""

import asyncio

import pytest
from aiohttp import web

from runbrake.core.types import Outcome
from tests.support.critic import FAIL, is_critic
from tests.support.operator import freeze
from tests.support.provider import Turn, asks, call
from tests.support.proxy import eventually, request_body

IDLE = {"idle": "1m"}
FINISH = "finish_tools: {ask_user: needs_input, give_up: gave_up}"
CASES = {
    "completed": ("", lambda asked: Turn("Done.")),
    "needs_input": (FINISH, lambda asked: asks(call("ask_user"))),
    "gave_up": (FINISH, lambda asked: asks(call("give_up"))),
    "abandoned": ("", None),
    "step_limit": ("limits: {steps: 2}", None),
    "time_limit": ("limits: {duration: 20s}", lambda asked: asyncio.Event().wait()),
    "token_limit": ("limits: {tokens: 400}", None),
    "cost_limit": ("limits: {cost: 0.002}", None),
    "shared_budget": ("", None),
    "refusal_limit": ("{limits: {refusals: 1}, tools: {read: {calls: 0}}}", None),
    "retry_limit": ("limits: {retries: 1}", lambda asked: web.Response(status=500)),
    "tool_failed": ("loops: {identical: {stop_at: 3}}", None),
    "repeated_call": ("loops: {identical: {stop_at: 3}}", None),
    "no_progress": ("loops: {no_progress: strict}", None),
    "unknown_tool": ("unknown_tool: stop", None),
    "critique_failed": ("critique: {}", lambda asked: FAIL if is_critic(asked) else Turn("Done.")),
    "killed": ("", None),
    "frozen": ("", None),
}


@pytest.mark.parametrize("outcome", Outcome)
async def test_each_outcome(start, provider, logged, clock, outcome):
    policy, script = CASES[outcome]
    budgets = {"budgets": {"all": {"cost": 0.002, "per": "month"}}} if outcome == "shared_budget" else {}
    is_a_stop = outcome not in ("completed", "needs_input", "gave_up", "abandoned")
    proxy = await start(policy, {"labels": {"team": "research"}}, **budgets, trajectories=IDLE)
    provider.script = script or (lambda asked: asks(call("read")))
    body, told = request_body("anthropic"), None

    for _ in range(1 if outcome == "abandoned" else 20):
        request = asyncio.create_task(proxy.post("/anthropic/v1/messages", json=body))
        if outcome == "time_limit":
            await eventually(lambda: provider.open)
            clock.advance_with_timers(20)
        reply = await request
        if told := reply.headers.get("X-Runbrake-Outcome") or reply.headers.get("X-Runbrake-Ending"):
            break
        if reply.ok:
            content = (await reply.json())["content"]
            result = {"type": "tool_result", "tool_use_id": content[-1]["id"], "content": "the same"}
            results = [result | {"is_error": outcome == "tool_failed"}]
            body["messages"] += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]
        if outcome == "killed":
            await proxy.act("stop")
        if outcome == "frozen":
            await freeze(proxy)
    if not is_a_stop:
        clock.advance_with_timers(60)
    await eventually(lambda: proxy.metric("runbrake_trajectories_total"))

    assert told == (None if outcome == "abandoned" else outcome)
    assert [line["outcome"] for line in logged("trajectory_ended")] == [outcome]
    assert (await proxy.trajectory())["outcome"] == outcome
    assert await proxy.metric("runbrake_trajectories_total", outcome=outcome) == 1
    assert await proxy.metric("runbrake_trajectories_total") == 1


@pytest.mark.slow
async def test_a_trajectory_is_counted_once_across_replicas_reopening_and_resuming(fleet):
    replicas = await fleet("limits: {steps: 2}", trajectories={"idle": "400ms"})

    async def closings():
        return [event["type"] for event in (await replicas[0].trajectory())["events"]][-1] == "closed"

    for proxy in (*replicas, replicas[0]):
        await proxy.ask()
        await eventually(closings)
    await replicas[1].act("resume")
    await replicas[1].ask()
    await eventually(closings)

    assert sum([await proxy.metric("runbrake_trajectories_total") for proxy in replicas]) == 1


async def test_a_later_ground_truth_counts_a_false_completion_once(start):
    proxy = await start()
    await proxy.ask()
    await proxy.ask(trajectory="run-2")

    for name, success in [("run-1", False), ("run-1", False), ("run-2", True)]:
        assert (await proxy.act("verdict", name, json={"success": success}))["success"] is success

    assert await proxy.metric("runbrake_false_completions_total", policy="test") == 1
    assert await proxy.metric("runbrake_verdicts_total", outcome="completed") == 2


@pytest.mark.parametrize(
    ("action", "name", "options", "status"),
    [
        ("verdict", "run-1", {"json": {"success": "no"}}, 400),
        ("verdict", "run-1", {"data": "{"}, 400),
        ("verdict", "absent", {"json": {"success": True}}, 404),
        ("stop", "é", {}, 404),
        ("resume", "run-1", {}, 409),
        ("stop", "run-1", {"headers": {}}, 401),
    ],
)
async def test_a_bad_action_changes_nothing(start, action, name, options, status):
    proxy = await start()
    await proxy.ask()
    before = await proxy.trajectory()

    assert (await proxy.act(action, name, status, **options))["error"]
    assert await proxy.trajectory() == before


@pytest.mark.parametrize("path", ["/openai/v1/chat/completions", "/partner/v1/quote"])
async def test_a_stop_cuts_a_call_in_flight_on_another_replica(fleet, provider, partner, path):
    first, second = await fleet()
    provider.script = partner.answer = lambda _: asyncio.sleep(60)
    request = asyncio.create_task(first.post(path, json=request_body("chat")))
    await eventually(lambda: provider.asked or partner.requests)

    await second.act("stop", json={"note": "too dear"})

    reply = await request
    assert (reply.headers["X-Runbrake-Outcome"], b"too dear" in reply.data) == ("killed", True)
    assert (await first.settled())["held"] == "0"


async def test_only_resume_lifts_a_kill_and_it_grants_each_limit_afresh(start):
    proxy = await start("{limits: {steps: 1}, scope: turn, on_limit: wrap_up}")
    await proxy.ask()
    await proxy.act("stop")
    assert (await proxy.ask(prompt="A new turn")).status == 400

    assert (await proxy.act("resume"))["state"] == "active"

    assert "X-Runbrake-Outcome" not in (await proxy.ask()).headers
    assert (await proxy.trajectory())["steps"] == 2
