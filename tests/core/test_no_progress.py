"""`loops.no_progress`, live through the proxy. `test_progress.py` has the signals one by one."""

import uuid
from itertools import count

import pytest
from aiohttp import web

from runbrake.core.loops.waits import POLL_WAIT
from tests.support.agent import ERRORS
from tests.support.provider import Call, Turn, asks, call
from tests.support.styles import mostly_slow

# The rule tells a poll from a loop by the time between calls, so no time may pass by accident.
pytestmark = pytest.mark.usefixtures("clock")
BALANCED = "loops: {no_progress: balanced}"


def acts(run):
    return [(e["type"], e.get("notice") or e.get("code")) for e in run["events"] if e.get("notice") or e.get("code")]


async def test_a_status_that_says_running_four_times_completes(start, provider, style):
    proxy = await start(BALANCED)
    provider.play(*(asks(call("status", id=1)) for _ in range(5)), Turn("Done."))
    answers = iter(["running"] * 4 + ["done"])
    agent = proxy.agent(style, tools={"status": lambda id: next(answers)})

    assert await agent.run() == "Done."
    assert len(agent.ran) == 5


@pytest.mark.parametrize("cycle", [["status"], ["sleep", "status"]], ids=["a slow tool", "sleep, then ask"])
async def test_polling_with_waits_is_left_alone_and_the_wall_clock_still_applies(start, provider, clock, cycle):
    def wait():
        clock.advance(POLL_WAIT + 1)
        return "running"

    provider.script = lambda asked: Turn("Done.") if asked.turns == 14 else asks(call(cycle[asked.turns % len(cycle)]))
    tools = {"status": lambda: "running", cycle[0]: wait}
    proxy = await start(BALANCED)
    assert await proxy.agent("chat", tools=tools).run() == "Done."
    assert acts(await proxy.trajectory()) == []

    hurried = await start("{limits: {duration: 15s}, loops: {no_progress: balanced}}")
    with pytest.raises(ERRORS, match="time_limit"):
        await hurried.agent("chat", "run-2", tools=tools).run()


@pytest.mark.parametrize(
    ("arguments", "result"),
    [
        (lambda n: {}, lambda n: f"line {n}"),
        (lambda n: {}, lambda n: f"running, {n * 5}% done"),
        (lambda n: {"page": n}, lambda n: f"rows {n * 10} to {n * 10 + 9}"),
        (lambda n: {"to": f"user{n}@example.org"}, lambda n: "ok"),
    ],
    ids=["stepping", "a poll that rises", "paging", "a batch"],
)
async def test_nothing_happens_to_work(start, provider, arguments, result):
    proxy, numbers = await start(BALANCED), count()
    provider.script = lambda asked: Turn("Done.") if asked.turns == 15 else asks(call("next", **arguments(asked.turns)))

    assert await proxy.agent("chat", tools={"next": lambda **_: result(next(numbers))}).run() == "Done."
    assert acts(await proxy.trajectory()) == []


async def test_a_repeatable_tool_may_be_polled_at_any_pace(start, provider):
    proxy = await start("{tools: {status: {repeatable: true}}, loops: {no_progress: strict}}")
    provider.script = lambda asked: Turn("Done.") if asked.turns == 15 else asks(call("status"))

    assert await proxy.agent("chat").run() == "Done."
    assert acts(await proxy.trajectory()) == []


@mostly_slow("chat", "anthropic-stream", "responses-chained", "gemini")
async def test_a_cycle_is_caught_by_its_third_lap_and_climbs_to_a_stop(start, provider, logged, style):
    proxy, spellings = await start(BALANCED), ['{"x": 1, "y": 2}', '{"y":2,"x":1}']
    provider.script = lambda asked: asks(
        Call("ab"[asked.turns % 2], spellings[asked.turns // 2 % 2], f"call_{uuid.uuid4().hex}"), thinking="Hm."
    )
    tools = {"a": lambda x, y: f"left, at {uuid.uuid4()}", "b": lambda x, y: "right"}

    with pytest.raises(ERRORS, match="no_progress"):
        await proxy.agent(style, tools=tools).run()

    results = provider.asked[-1].results
    assert "[runbrake] no_progress:" in "".join(results[:6])
    assert " was not run: " in results[-1]
    [ending] = logged("trajectory_ended")
    assert (ending["outcome"], "steps 3 to " in ending["reason"]) == ("no_progress", True)
    assert await proxy.metric("runbrake_notices_total", code="no_progress") >= 1
    provider.assert_history_only_grew()


async def test_forty_commands_with_one_error_are_caught_and_the_model_can_go_on(start, provider):
    proxy = await start(BALANCED)

    def script(asked):
        if "read" in asked.results[-1:]:
            return Turn("Done.")
        if any("was not run" in result for result in asked.results):
            return asks(call("open", path="README"))
        return asks(call("shell", command=f"pip install foo=={asked.turns}.0"))

    provider.script = script
    tools = {"shell": lambda command: f"ERROR: no distribution for {command[12:]}", "open": lambda path: "read"}
    agent = proxy.agent("chat", tools=tools)

    assert await agent.run() == "Done."
    assert 4 < len(agent.ran) < 15


@pytest.mark.parametrize("style", ["chat", "anthropic-stream", "responses-chained"])
async def test_a_reply_that_repeats_with_no_call_gets_a_notice_and_then_a_stop(start, provider, style):
    proxy = await start(BALANCED)
    provider.play(Turn("Let me think about that."))
    agent = proxy.agent(style)

    with pytest.raises(ERRORS, match="no_progress"):
        for _ in range(15):
            await agent.run(say="Give exactly one action.")

    assert any("[runbrake] no_progress:" in text for text in provider.asked[-1].said)
    provider.assert_history_only_grew()


@pytest.mark.parametrize(
    ("user", "model"), [("continue", "Part {word}."), ("Remember {word}.", "Noted.")], ids=["continue", "noted"]
)
async def test_a_chat_with_one_side_the_same_is_no_loop(start, provider, user, model):
    proxy = await start(BALANCED)
    agent = proxy.agent("chat")
    for letter in "abcdefghijklmn":
        provider.play(Turn(model.format(word=letter * 4)))
        await agent.run(say=user.format(word=letter * 4))

    assert acts(await proxy.trajectory()) == []


async def test_the_same_answer_to_separate_questions_is_no_loop(start, provider):
    proxy = await start(BALANCED)
    assert {(await proxy.ask()).status for _ in range(15)} == {200}


async def test_each_new_screenshot_is_progress(start, provider):
    proxy, shots = await start(BALANCED), count()
    provider.script = lambda asked: Turn("Done.") if asked.turns == 12 else asks(call("screenshot"))

    def screenshot():
        return [{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": f"{next(shots):04}"}}]

    assert await proxy.agent("anthropic", tools={"screenshot": screenshot}).run() == "Done."
    assert acts(await proxy.trajectory()) == []


async def test_so_is_a_page_that_follows_the_result_or_sits_in_a_typed_part(start, provider):
    proxy = await start(BALANCED)
    provider.script = lambda asked: asks(call("scroll"))
    pages = ([{"type": "search_result", "content": [{"type": "text", "text": f"page {n}"}]}] for n in count())
    beside, typed = (
        proxy.agent("chat", tools={"scroll": lambda: "ok"}),
        proxy.agent("anthropic", "typed", tools={"scroll": pages.__next__}),
    )
    for number in range(9):
        for agent in (beside, typed):
            await agent.use_tools((await agent.step())[1])
        beside.say([{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{number:04}"}}])

    assert [acts(await proxy.trajectory(name)) for name in ("run-1", "typed")] == [[], []]


async def test_a_restart_forgets_no_stall(start, provider):
    provider.script = lambda asked: Turn("Stuck.") if "was not run" in str(asked.results) else asks(call("read"))
    whole = (await start(BALANCED)).agent("chat", "whole")
    await whole.run()

    agent = None
    while not agent or agent.messages[-1]["role"] != "assistant":
        earlier, agent = agent, (await start(BALANCED)).agent("chat")
        agent.messages = earlier.messages if earlier else agent.messages
        await agent.use_tools((await agent.step())[1])

    assert len(agent.messages) == len(whole.messages)


async def test_a_loop_at_an_endpoint_on_a_failing_tool_ends_as_tool_failed(start, partner):
    proxy = await start(BALANCED)

    async def answer(request):
        return web.json_response({"error": "backend unavailable"}, status=503)

    partner.answer = answer
    replies = [await proxy.post("/partner/v1/quote", json={"item": "tea"}) for _ in range(14)]

    codes = [(await reply.json())["error"] for reply in replies if reply.status == 402]
    assert (codes[0], codes[-1]) == ("no_progress", "tool_failed")
    assert len(partner.requests) < 8
