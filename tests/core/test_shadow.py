"""`mode: shadow` changes no byte, and says first what enforcing would have done first."""

import json
from contextlib import suppress

import pytest

from tests.support.agent import ERRORS
from tests.support.critic import FAIL, play
from tests.support.provider import Turn, asks, call
from tests.support.proxy import eventually
from tests.support.styles import ONE_OF_EACH

RULES = [
    "limits: {steps: 3}",
    "limits: {tokens: 900}",
    "limits: {cost: 0.003}",
    "tools: {read: {calls: 2}}",
    "tools: {read: {price: 1, cost: 2}}",
    "loops: {identical: {notice_at: 2, stop_at: 4}}",
    "loops: {no_progress: strict}",
    "unknown_tool: stop",
]
EVERYTHING = """
mode: shadow
announce: true
on_limit: wrap_up
on_truncation: notice
models: [another]
limits: {steps: 2, cost: 0.0001, output_tokens: 5, retries: 0, refusals: 0, duration: 1ms}
tools: {read: {calls: 1, max_result_bytes: 200}}
loops: {no_progress: strict}
"""


def reading(asked):
    return Turn("Done.") if asked.turns >= 8 else asks(call("read"), thinking="Again.")


def first_act(run):
    """With the steps before it."""
    steps = 0
    for event in run["events"]:
        steps += event["type"] == "step_admitted"
        if event["type"] == "shadowed":
            return steps, event["action"], event["code"]
        if event.get("notice"):
            return steps, "notice", event["notice"]
        if event["type"] == "stopped" or (event["type"] == "call_refused" and run["outcome"] != event["code"]):
            return steps, "stop" if event["type"] == "stopped" else "refuse", event.get("outcome") or event["code"]
    return None


async def test_no_byte_changes(start, provider, style):
    proxy = await start(EVERYTHING, budgets={"tiny": {"cost": 0.0001, "per": "day", "mode": "shadow"}})
    provider.script = reading
    options = {"stream_options": {"include_usage": True}} if style == "chat-stream" else {}
    agent = proxy.agent(style, tools={"read": lambda: "x" * 500}, **options)

    assert await agent.run() == "Done."

    assert [asked.raw for asked in provider.asked] == [response.request.content for response in agent.responses]
    if not agent.stream:
        assert [asked.sent for asked in provider.asked] == [response.content for response in agent.responses]
    run = await proxy.trajectory()
    assert (run["outcome"], run["steps"], run["tools"]["read"]["calls"]) == ("completed", 9, 8)
    assert await proxy.metric("runbrake_shadow_verdicts_total") > 0


@pytest.mark.parametrize("style", ["chat", "anthropic-stream"])
@pytest.mark.parametrize("rule", RULES)
async def test_its_first_verdict_is_that_of_enforcing(start, provider, clock, style, rule):
    provider.script, acts = reading, []
    for mode in ("enforce", "shadow"):
        proxy = await start(f"mode: {mode}\n{rule}")
        with suppress(*ERRORS):
            await proxy.agent(style, mode).run()
        acts.append(first_act(await proxy.trajectory(mode)))

    assert acts[0] == acts[1] is not None


async def test_it_climbs_to_the_stop_once_and_is_listed(start, provider, logged):
    proxy = await start("{mode: shadow, limits: {refusals: 2}, tools: {read: {calls: 1}}}")
    provider.script = reading
    await proxy.agent("chat").run()

    events = (await proxy.trajectory())["events"]
    assert [event["action"] for event in events if event["type"] == "shadowed"] == ["refuse", "refuse", "stop"]
    assert [line["outcome"] for line in logged("shadow_stop")] == ["refusal_limit"]
    [row] = (await proxy.api("trajectories?shadowed=true"))["trajectories"]
    assert (row["outcome"], row["shadow_outcome"], row["refused"]) == ("completed", "refusal_limit", 0)


async def test_a_tool_endpoint_is_only_watched(start, partner):
    proxy = await start("{mode: shadow, tools: {call_external_api: {calls: 1, timeout: 1ms}}}")

    assert [(await proxy.post("/partner/v1/quote")).status for _ in range(2)] == [200, 200]
    assert await proxy.metric("runbrake_shadow_verdicts_total", action="refuse", code="budget_exceeded") == 1


@pytest.mark.parametrize(("policy", "budget", "status"), [("enforce", "shadow", 200), ("shadow", "enforce", 400)])
async def test_a_budget_has_a_mode_of_its_own(fleet, policy, budget, status):
    proxy, _ = await fleet(f"mode: {policy}", budgets={"tiny": {"cost": 0.00001, "per": "day", "mode": budget}})

    assert (await proxy.ask()).status == status
    assert (await proxy.trajectory())["shadow_outcome"] == ("shared_budget" if budget == "shadow" else None)


@pytest.mark.parametrize("style", ONE_OF_EACH)
async def test_the_critic_reads_an_answer_that_has_been_delivered(start, provider, style):
    proxy = await start("{mode: shadow, critique: {revisions: 0}}")
    play(provider, [Turn("A guess.")], [FAIL])

    assert await proxy.agent(style).run() == "A guess."

    await eventually(lambda: proxy.metric("runbrake_critiques_total", verdict="fail"))
    run = await proxy.trajectory()
    assert (run["outcome"], run["shadow_outcome"]) == ("completed", "critique_failed")
    assert "No observation" in json.dumps(run)
