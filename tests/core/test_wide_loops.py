"""`loops.no_progress` catches a loop however many calls each of its steps has."""

import random

import pytest

from runbrake.core.loops import window
from runbrake.core.loops.sketches import CallSketch, ResultSketch
from tests.support.agent import ERRORS
from tests.support.loops import Agent
from tests.support.provider import Turn, asks, call

pytestmark = pytest.mark.usefixtures("clock")
BALANCED = "loops: {no_progress: balanced}"


def batch(width, first=0):
    return [("get", {"id": n}, f"item {n}") for n in range(first, first + width)]


@pytest.mark.parametrize("width", [9, 32, 150])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_wide_loop_is_refused_whole_and_stopped_as_soon_as_a_narrow_one(width, is_shuffled):
    agent, calls, chance = Agent(), batch(width), random.Random(1)
    heard = []
    for _ in range(10):
        if is_shuffled:
            chance.shuffle(calls)
        agent.together(calls)
        heard.append(set(agent.actions[-width:]) - {"notice"})

    assert heard == [{None}] * 6 + [{"refuse"}] * 3 + [{"stop"}]


def test_two_wide_steps_in_turn_are_caught():
    agent = Agent()
    for step in range(8):
        agent.together(batch(100, first=100 * (step % 2)))
    assert set(agent.actions[-100:]) == {"refuse"}


def test_one_new_result_anywhere_in_a_wide_step_is_progress():
    agent = Agent()
    for step in range(20):
        calls = batch(40)
        calls.insert(2 * step, ("tail", {}, f"line {step}"))
        agent.together(calls)
    assert not agent.heard


def test_copies_in_one_reply_run_as_often_as_they_would_in_a_row():
    agent = Agent()
    agent.together([("status", {}, "running")] * 100)
    assert agent.actions == [None] * 6 + ["refuse"] * 94


def test_copies_that_have_brought_different_results_all_run_the_next_time():
    agent = Agent()
    agent.together([("roll", {}, str(n)) for n in range(10)])
    agent.together([("roll", {}, str(n)) for n in range(10, 40)])
    assert agent.actions[10:] == [None] * 30


def test_what_is_set_aside_is_bounded(monkeypatch):
    monkeypatch.setattr(window, "MAX_WIDTH", 20)
    calls = window.CallWindow()
    for n in range(90):
        calls = calls.asked(str(n), "get", CallSketch(n), 1 + n // 30, 0, False).answered(str(n), ResultSketch(n), 0)
    assert (len(calls.latest), len(calls.set_aside), len(calls.earlier)) == (20, 20, 2 * window.CALLS_OF_A_TURN)


async def test_thirty_two_calls_a_step_are_stopped_through_the_proxy(start, provider):
    proxy = await start(BALANCED)
    provider.script = lambda asked: asks(*(call("get", id=n) for n in range(32)))
    agent = proxy.agent("chat", tools={"get": lambda id: f"item {id}"})

    with pytest.raises(ERRORS, match="no_progress"):
        await agent.run()
    assert len(agent.ran) == 6 * 32


@pytest.mark.parametrize(("page", "ran"), [(lambda n: 1, 6), (lambda n: n, 100)], ids=["identical", "different"])
async def test_of_a_hundred_calls_in_a_stream_only_copies_are_refused(start, provider, page, ran):
    proxy = await start(BALANCED)
    provider.play(asks(*(call("get", id=page(n)) for n in range(100))), Turn("Done."))
    agent = proxy.agent("anthropic-stream", tools={"get": lambda id: f"item {id}"})

    assert await agent.run() == "Done."
    assert len(agent.ran) == ran
    assert len(provider.asked[-1].results) == 100
