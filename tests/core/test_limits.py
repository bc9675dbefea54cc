"""Limits on a whole trajectory, met by an agent on each official SDK."""

import asyncio
from decimal import Decimal

import pytest
from aiohttp import web

from tests.support.agent import ERRORS, stop_in
from tests.support.provider import Turn, asks, call
from tests.support.proxy import eventually
from tests.support.styles import mostly_slow


def searches_for_ever(asked):
    return asks(call("search_web", query=f"try {asked.turns}"), thinking="Hm.")


async def stopped(agent):
    with pytest.raises(ERRORS) as raised:
        await agent.run()
    return raised.value


async def test_done_in_two_steps(start, provider, style, logged):
    proxy = await start("limits: {steps: 12}")
    provider.play(asks(call("search_web", query="a")), Turn("It is 42."))
    agent = proxy.agent(style)

    assert await agent.run() == "It is 42."

    run = await proxy.trajectory()
    assert (run["id"], run["policy"], run["state"], run["outcome"], run["steps"]) == (
        "run-1",
        "test",
        "answered",
        "completed",
        2,
    )
    assert run["tokens"] == {"input": provider.input, "output": provider.output, "cached": 0}
    assert (Decimal(run["cost"]), run["held"]) == (provider.bill, "0")
    assert run["tools"] == {"search_web": {"calls": 1, "refused": 0, "cost": "0"}}
    assert [line["outcome"] for line in logged("trajectory_ended")] == ["completed"]
    assert {response.headers["X-Trajectory-Id"] for response in agent.responses} == {"run-1"}


async def test_an_answer_on_the_last_allowed_step_is_a_success(start, provider, style):
    proxy = await start("limits: {steps: 3}")
    provider.play(asks(call("search_web", query="a")), asks(call("search_web", query="b")), Turn("Just in time."))

    assert await proxy.agent(style).run() == "Just in time."
    assert (await proxy.trajectory())["outcome"] == "completed"


async def test_a_stop_is_sent_once_holds_and_lists_what_was_tried(start, provider, style, logged):
    proxy = await start("limits: {steps: 3}")
    provider.script = searches_for_ever
    agent = proxy.agent(style)

    error = await stopped(agent)

    assert len(provider.asked) == 3
    assert [r.status_code for r in agent.responses] == [200, 200, 200, 402 if agent.anthropic else 400]
    response = agent.responses[-1]
    assert response.headers["x-should-retry"] == "false"
    assert response.headers["X-Runbrake-Outcome"] == "step_limit"
    kind = {"anthropic": "billing_error", "gemini": "FAILED_PRECONDITION"}.get(agent.format, "budget_exceeded")
    if agent.format == "bedrock":
        assert type(error).__name__ == "ValidationException"
    else:
        assert kind in response.json()["error"].values()
    assert "step_limit" in str(error)
    tried = [{"tool": "search_web", "calls": 3, "refused": 0}]
    expected = {"trajectory": "run-1", "outcome": "step_limit", "policy": "test", "limit": 3, "used": 3, "tried": tried}
    assert stop_in(error) == expected

    assert stop_in(await stopped(proxy.agent(style, prompt="Something else."))) == expected
    assert len(provider.asked) == 3
    [line] = logged("trajectory_ended")
    assert expected.items() <= line.items()
    assert await proxy.metric("runbrake_trajectories_total", policy="test", outcome="step_limit") == 1
    assert (await proxy.trajectory())["state"] == "stopped"


async def test_a_model_that_never_gives_up_is_ended_and_each_reask_is_charged(start, provider, style):
    proxy = await start("{limits: {refusals: 2}, tools: {search_web: {calls: 1}}}")
    provider.script = searches_for_ever
    agent = proxy.agent(style)

    assert stop_in(await stopped(agent))["outcome"] == "refusal_limit"

    run = await proxy.trajectory()
    assert len(agent.ran) == 1
    assert len(agent.responses) == 2
    assert (run["outcome"], run["steps"], len(provider.asked)) == ("refusal_limit", 4, 4)
    assert Decimal(run["cost"]) == provider.bill


async def test_a_reask_is_a_step(start, provider, style):
    proxy = await start("{limits: {steps: 2}, tools: {search_web: {calls: 0}}}")
    provider.script = searches_for_ever

    assert "step_limit" in str(await stopped(proxy.agent(style)))
    assert len(provider.asked) == 2


async def test_parallel_calls_cannot_pass_the_step_limit(start, provider):
    proxy = await start("limits: {steps: 12}")

    async def slow(asked):
        await asyncio.sleep(0.1)
        return Turn("Done.")

    provider.script = slow
    replies = await asyncio.gather(*(proxy.ask(prompt=f"task {n}") for n in range(50)))

    assert sorted(reply.status for reply in replies) == [200] * 12 + [400] * 38


async def test_a_call_that_fails_before_any_output_is_no_step(start, provider, style):
    proxy = await start("limits: {steps: 1}")
    busy = web.json_response({"error": {"message": "busy"}}, status=500, headers={"x-should-retry": "false"})
    if "bedrock" in style:
        # boto3 goes by the status alone, and would retry a 500.
        busy = web.json_response({"message": "busy"}, status=424)
    provider.play(busy, Turn("Done."))

    assert "busy" in str(await stopped(proxy.agent(style)))
    assert await proxy.agent(style).run() == "Done."
    run = await proxy.trajectory()
    assert (run["steps"], Decimal(run["cost"])) == (1, provider.bill)


@pytest.mark.parametrize(("limit", "outcome"), [("tokens: 9000", "token_limit"), ("cost: 0.05", "cost_limit")])
async def test_tokens_and_cost_stop_a_trajectory(start, provider, style, limit, outcome):
    proxy = await start(f"limits: {{{limit}}}")
    provider.script = searches_for_ever

    assert outcome in str(await stopped(proxy.agent(style)))
    run = await proxy.trajectory()
    assert (run["outcome"], Decimal(run["cost"])) == (outcome, provider.bill)


@mostly_slow("chat", "anthropic-stream")
async def test_duration_cuts_a_call_in_flight(start, provider, clock, style):
    proxy = await start("limits: {duration: 20s}")
    agent, never = proxy.agent(style), asyncio.Event()

    async def stalls(asked):
        if not asked.streamed:
            await never.wait()
        return Turn("A long answer that never ends", edit_stream=lambda events: [*events[:-1][:6], never])

    provider.script = stalls
    running = asyncio.create_task(stopped(agent))
    await eventually(lambda: agent.responses if agent.stream else provider.open)

    clock.advance_with_timers(20)

    assert "time_limit" in str(await running)
    run = await proxy.trajectory()
    assert (run["outcome"], run["steps"]) == ("time_limit", 1)
    assert Decimal(run["cost"]) > 0


async def test_duration_runs_from_the_first_request(start, provider, clock):
    proxy = await start("limits: {duration: 1m}")
    await proxy.ask()
    clock.advance(60)

    assert (await proxy.ask()).headers["X-Runbrake-Outcome"] == "time_limit"
    assert len(provider.asked) == 1


async def test_embeddings_and_token_counts_are_not_steps(start, provider):
    proxy = await start("limits: {steps: 1}")

    await proxy.agent("chat").client.embeddings.create(model="test-model", input="x" * 4000)
    await proxy.agent("anthropic").client.messages.count_tokens(
        model="test-model", messages=[{"role": "user", "content": "Hi"}]
    )
    assert await proxy.agent("chat").run() == "Done."

    run = await proxy.trajectory()
    assert (run["steps"], Decimal(run["cost"])) == (1, provider.bill)


@pytest.mark.parametrize("outcome", ["completed", "needs_input", "gave_up"])
async def test_a_finish_tool_ends_the_task_and_no_general_budget_refuses_it(start, provider, logged, outcome):
    proxy = await start(
        f"{{finish_tools: {{end: {outcome}}}, limits: {{tool_calls: 0}}, tools: {{'*': {{calls: 0}}}}}}"
    )
    provider.play(asks(call("end")))

    assert len((await proxy.agent("chat").step())[1]) == 1
    assert (
        [line["outcome"] for line in logged("trajectory_ended")] == [(await proxy.trajectory())["outcome"]] == [outcome]
    )
