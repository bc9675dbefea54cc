"""`on_limit: wrap_up`."""

from decimal import Decimal

import pytest
from aiohttp import web

from tests.support.agent import ERRORS
from tests.support.provider import Turn, asks, call
from tests.support.styles import ONE_OF_EACH

SUMMARY = "I was stopped. I read two pages, and have no answer."


def has_no_tools(asked):
    if asked.format == "bedrock":
        # Converse cannot forbid a call, so the model has only the words to go by.
        return "this task is stopped" in str(asked.history[-1])
    return asked.body.get("tool_choice") in ("none", {"type": "none"}) or "NONE" in str(asked.body.get("toolConfig"))


def until_told(last=None, arguments=lambda asked: {"page": asked.turns}, **fields):
    def script(asked):
        if has_no_tools(asked):
            return last or Turn(SUMMARY, thinking="Sum up.")
        return (
            Turn("Bye.")
            if "Thanks." in asked.said
            else asks(call("read", **arguments(asked)), thinking="Go.", **fields)
        )

    return script


async def test_the_last_step_has_no_tools_and_the_outcome_is_still_the_limit(start, provider, logged, style):
    proxy = await start("{limits: {steps: 2}, on_limit: wrap_up}")
    provider.script = until_told()
    agent = proxy.agent(style)

    assert await agent.run() == SUMMARY

    assert (agent.responses[-1].status_code, agent.responses[-1].headers["X-Runbrake-Outcome"]) == (200, "step_limit")
    assert provider.asked[-1].said[-1].startswith("[runbrake] step_limit: this task is stopped")
    run = await proxy.trajectory()
    assert (run["state"], run["outcome"], run["steps"]) == ("stopped", "step_limit", 3)
    assert [line["outcome"] for line in logged("trajectory_ended")] == ["step_limit"]
    with pytest.raises(ERRORS, match="step_limit"):
        await agent.run(say="More.")
    assert len(provider.asked) == 3


@pytest.mark.parametrize("rule", ["limits: {steps: 2}", "loops: {identical: {refuse_at: 2, stop_at: 3}}"])
async def test_the_next_turn_of_a_chat_has_the_same_history(start, provider, style, rule):
    proxy = await start(f"{{{rule}, on_limit: wrap_up, scope: turn}}")
    provider.script = until_told(arguments=lambda asked: {}, text="Looking.")
    agent = proxy.agent(style)

    assert (await agent.run()).endswith(SUMMARY)
    assert await agent.run(say="Thanks.") == "Bye."
    provider.assert_history_only_grew()


async def test_a_call_made_all_the_same_is_withheld(start, provider, style):
    proxy = await start("{limits: {steps: 1}, on_limit: wrap_up, scope: turn}")
    provider.script = until_told(asks(call("read"), text=SUMMARY, thinking="One more."))
    agent = proxy.agent(style)

    assert (await agent.run(), len(agent.ran)) == (SUMMARY, 1)
    last = agent.replies[-1]
    reply = str(last) if agent.format == "bedrock" else last.model_dump_json(exclude_none=True)
    assert [word for word in ("tool_use", "toolUse", '"tool_calls"', '"function_call"') if word in reply] == []
    assert (await proxy.trajectory())["outcome"] == "step_limit"
    assert await agent.run(say="Thanks.") == "Bye."


@pytest.mark.parametrize("style", ONE_OF_EACH)
@pytest.mark.parametrize(
    "last", [lambda: asks(call("read")), lambda: web.Response(status=500)], ids=["only a call", "an error"]
)
async def test_a_wrap_up_with_nothing_to_say_is_the_stop(start, provider, style, last):
    proxy = await start("{limits: {steps: 1}, on_limit: wrap_up}")
    provider.script = lambda asked: last() if has_no_tools(asked) else asks(call("read"))
    agent = proxy.agent(style)

    with pytest.raises(ERRORS, match="step_limit"):
        await agent.run()
    assert (len(agent.ran), len(provider.asked)) == (1, 2)


@pytest.mark.parametrize("style", ONE_OF_EACH)
@pytest.mark.parametrize(
    ("limit", "outcome", "size"),
    [("tokens: 6000", "token_limit", 400), ("cost: 0.05", "cost_limit", 1500), ("tokens: 6000", "token_limit", 90_000)],
)
async def test_room_is_kept_inside_the_ceilings(start, provider, style, limit, outcome, size):
    proxy = await start(f"{{limits: {{{limit}}}, on_limit: wrap_up}}")
    provider.script = until_told()

    assert (await proxy.agent(style, tools={"read": lambda page: "word " * (size // 5)}).run()).endswith(SUMMARY)

    assert (await proxy.trajectory())["outcome"] == outcome
    if "cost" in limit:
        assert provider.bill <= Decimal("0.05")
    else:
        assert provider.input + provider.output <= 6000


async def test_a_stop_at_a_tool_endpoint_and_a_time_limit_are_wrapped_up_at_the_next_step(start, provider, clock):
    proxy = await start("{limits: {duration: 1m}, on_limit: wrap_up}")
    provider.script = lambda asked: Turn(SUMMARY)
    await proxy.post("/partner/v1/quote")
    clock.advance(60)
    assert (await proxy.post("/partner/v1/quote")).status == 402

    replies = [await proxy.ask() for _ in range(2)]

    assert [(reply.status, reply.headers["X-Runbrake-Outcome"]) for reply in replies] == [
        (200, "time_limit"),
        (400, "time_limit"),
    ]
