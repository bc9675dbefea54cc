"""Cleaned results, and histories that the agent has truncated."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import Client

from runbrake.config.load import ConfigError, load
from runbrake.core.events import Cleaning
from runbrake.history.cleaning import cleaned
from tests.support.provider import Turn, asks, call
from tests.support.styles import WITH_HISTORY
from tests.support.tools import mcp_server

ORDERS = json.dumps({"orders": [{"id": 7, "notes": "x" * 900}], "debug": "y" * 900})
PYTHON = """Traceback (most recent call last):
  File "app.py", line 9, in <module>
    main()
  File "app.py", line 6, in main
    load()
    ^^^^^^
  File "db.py", line 2, in load
    raise KeyError(name)
KeyError: 'user'"""
JAVA = """java.lang.IllegalStateException: boot
\tat a.B.one(B.java:1)
\tat a.B.two(B.java:2)
\tat a.B.three(B.java:3)
Caused by: java.io.IOException: disk
\tat a.C.read(C.java:4)
\tat a.C.open(C.java:5)
\t... 3 more"""
NODE = "TypeError: x\n    at f (/a.js:1:2)\n    at g (/a.js:3:4)\n    at node:internal/main:5:6"
GO = "panic: x\n\nmain.f()\n\t/a.go:1 +0x1\nmain.g()\n\t/a.go:2 +0x1\nmain.main()\n\t/a.go:3 +0x1"
RULES = """
tools:
  read: {max_result_bytes: 300}
  orders: {keep: "orders[].{id: id}"}
  run: {cut_stack_traces: true}
"""


async def test_cleaned_results_are_marked_and_stay_the_same_after_a_restart_with_no_rule(start, provider, style):
    proxy = await start(RULES + "  spare: {calls: 0}")
    tools = {"read": lambda: "start " + "é" * 5000 + " end", "orders": lambda: ORDERS, "run": lambda: PYTHON}
    batch = asks(call("read"), call("spare"), call("orders"), call("other"), thinking="All at once.")
    provider.play(batch, asks(call("run"), thinking="Next."), Turn("Done.", thinking="So."))
    agent = proxy.agent(style, tools=tools | {"other": lambda: ORDERS})
    await agent.run()

    later = (await start()).agent(style)
    later.messages, later._link, later._on_server = agent.messages, agent._link, agent._on_server
    await later.run(say="Thanks.")

    read, spare, orders, other, run = provider.asked[-1].results
    assert (read[:6], read[-4:], len(read.encode()) <= 300) == ("start ", " end", True)
    assert "of this result's 10010 bytes were cut" in read
    assert orders == '[{"id":7}]\n[runbrake] only some fields of this result are shown.'
    assert ("app.py" in run, "db.py" in run, run.endswith("KeyError: 'user'")) == (False, True, True)
    assert (other, "budget_exceeded" in spare) == (ORDERS, True)
    assert "[runbrake]" not in str(agent.messages)
    provider.assert_history_only_grew()


async def test_a_result_that_needs_no_cleaning_passes_byte_for_byte(start, provider):
    proxy = await start(RULES)
    provider.play(asks(call("read"), call("orders")), Turn("Done."))
    agent = proxy.agent("chat", tools={"read": lambda: "short", "orders": lambda: '{"error": "no access"}'})
    await agent.run()

    assert provider.asked[-1].raw == agent.responses[-1].request.content


async def test_an_image_and_a_cache_mark_survive_a_cut(start, provider):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    marked = {"type": "text", "text": "b" * 400, "cache_control": {"type": "ephemeral"}}
    proxy = await start(RULES)
    provider.play(asks(call("read")), Turn("Done."))
    await proxy.agent("anthropic", tools={"read": lambda: [{"type": "text", "text": "a" * 400}, image, marked]}).run()

    kept, text = provider.asked[-1].history[-1]["content"][0]["content"]
    assert (kept, text["cache_control"], len(text["text"]) <= 300) == (image, marked["cache_control"], True)


async def test_the_observation_of_an_action_in_text_is_cut(start, provider):
    proxy = await start(RULES + "text_actions: react")
    provider.play(Turn("Action: read[a]"), Turn("Final Answer: 4"))
    agent = proxy.agent("chat")
    await agent.run()
    await agent.run(say="Observation: " + "x" * 900)

    assert "bytes were cut" in provider.asked[-1].said[-1]


async def test_an_mcp_result_is_cut_at_its_endpoint(start):
    url, _ = await start.stack.enter_async_context(mcp_server())
    proxy = await start("tools: {search_web: {max_result_bytes: 1kB}}", upstreams={"docs": {"kind": "mcp", "url": url}})

    async with Client(f"{proxy.url}/t/run-1/docs") as client:
        [part] = (await client.call_tool("search_web", {"query": "q" * 5000})).content

    assert (len(part.text) <= 1000, "[runbrake]" in part.text) == (True, True)


@pytest.mark.parametrize(
    ("trace", "stays", "goes"),
    [
        (JAVA, ["boot", "B.one", "Caused by: java.io.IOException: disk", "C.read"], ["B.two", "C.open"]),
        (NODE, ["TypeError: x", "at f"], ["at g", "node:internal"]),
        (GO, ["panic: x", "main.f()", "a.go:1"], ["main.g", "a.go:3"]),
        (json.dumps({"stderr": PYTHON, "code": 1}), ["KeyError", '"code":1'], ["app.py"]),
    ],
    ids=["java", "node", "go", "inside json"],
)
def test_a_stack_trace_is_cut_to_its_cause(trace, stays, goes):
    text = cleaned(trace, Cleaning(traces=True))
    assert [part for part in (*stays, *goes, "[runbrake]") if part in text] == [*stays, "[runbrake]"]


@given(
    st.lists(st.sampled_from([ORDERS, PYTHON, JAVA, GO, "\n"]) | st.text()).map("".join),
    st.integers(200, 2000),
    st.booleans(),
)
def test_a_cleaned_result_fits_and_a_second_cleaning_changes_nothing(text, most, advice):
    rules = Cleaning(most, "orders", traces=True, advice=advice)
    once = cleaned(text, rules)
    assert (len(once.encode()) <= most, cleaned(once, rules)) == (True, once)


async def slide(agent, steps, window):
    """It keeps its prompt and its last few turns."""
    turns = []
    for _ in range(steps):
        agent.messages[1:] = [message for turn in turns[-window:] for message in turn]
        start = len(agent.messages)
        await agent.use_tools((await agent.step())[1])
        turns.append(agent.messages[start:])


@pytest.mark.parametrize("style", WITH_HISTORY)
async def test_dropped_turns_are_recorded_and_the_model_is_told_while_it_cannot_see_that(start, provider, style):
    proxy = await start("on_truncation: notice")
    provider.script = lambda asked: asks(call("read", page=len(provider.asked)))

    await slide(proxy.agent(style), steps=7, window=2)

    assert [asked.raw.count(b"[runbrake] history_truncated") for asked in provider.asked] == [0, 0, 0, 1, 1, 1, 1]
    assert [e["dropped"] for e in (await proxy.trajectory())["events"] if e["type"] == "truncated"] == [1] * 4
    assert await proxy.metric("runbrake_truncations_total", policy="test") == 4


async def test_by_default_a_truncation_is_only_counted_and_once_for_a_resend(start, provider):
    proxy = await start()
    provider.script = lambda asked: asks(call("read", page=len(provider.asked)))
    agent = proxy.agent("chat")
    await slide(agent, steps=3, window=1)
    del agent.messages[-2:]
    await agent.step()

    assert b"[runbrake]" not in provider.asked[-1].raw
    assert await proxy.metric("runbrake_truncations_total") == 1


async def test_a_branch_a_second_task_and_a_passing_status_message_are_no_truncation(start, provider):
    proxy = await start("on_truncation: notice")
    agent = proxy.agent("chat")
    for _ in range(3):
        agent.say("Status: 3 files are open.")
        await agent.step()
        del agent.messages[-2]
        agent.say("Go on.")
    del agent.messages[-2:]
    await agent.step()
    await proxy.agent("chat", prompt="Another task.").run()

    assert await proxy.metric("runbrake_truncations_total") == 0


async def test_results_are_cleaned_where_a_batch_comes_back_call_by_call_and_under_a_new_id(start, provider):
    proxy = await start(RULES)
    provider.play(asks(call("read", n=1), call("read", n=2)), Turn("Done."))
    agent = proxy.agent("chat", tools={"read": lambda n: str(n) * 900})
    await agent.use_tools((await agent.step())[1])
    _, turn, *results = agent.messages
    pairs = zip(turn["tool_calls"], results, strict=True)
    agent.messages[1:] = [each for one, result in pairs for each in (turn | {"tool_calls": [one]}, result)]
    await agent.run()
    later = proxy.agent("chat", "run-2")
    later.messages = agent.messages
    await later.run(say="Thanks.")

    assert [len(result) <= 300 for result in provider.asked[1].results] == [True, True]
    provider.assert_history_only_grew()


async def test_another_tools_equal_result_in_another_conversation_is_not_cleaned(start, provider):
    proxy = await start(RULES)
    provider.script = lambda asked: Turn("Done.") if asked.turns else asks(call(asked.said[0], "call_0"))
    for tool in ("orders", "other"):
        await proxy.agent("chat", prompt=tool, tools={tool: lambda: ORDERS}).run()

    assert provider.asked[-1].results == [ORDERS]


@pytest.mark.parametrize("style", ["chat", "responses-chained"])
async def test_a_repeat_is_quoted_only_what_the_model_may_read(start, provider, style):
    proxy = await start(RULES + "loops: {identical: {notice_at: 2, refuse_at: 3}}")
    provider.play(*(asks(call("orders")) for _ in range(3)), Turn("Done."))
    await proxy.agent(style, tools={"orders": lambda: ORDERS}).run()

    assert [("xxx" in each, "earlier_result" in each) for each in provider.asked[-1].results[1:]] == [(False, True)] * 2


@pytest.mark.parametrize(
    ("text", "keep", "picked"),
    [
        ('{"id": 1, "x": 0}{"id": 2}\n{"id": 3}', "[].id", "[1,2,3]"),
        ('{"items": [], "x": 0}', "items[].id", "[]"),
        ('{"error": "expired", "items": []}', "items[].id", None),
        ('{"detail": "no access"}', "{order: {id: id}, all: [id, status]}", None),
        ('{"a": "1e999"}', "ceil(to_number(a))", None),
    ],
)
def test_keep_reads_a_run_of_objects_and_hides_no_error(text, keep, picked):
    assert cleaned(text, Cleaning(keep=keep)).split("\n[runbrake]")[0] == (picked or text)


@pytest.mark.parametrize(
    ("keep", "message"),
    [("a[?startswith(b, c)]", "did you mean 'starts_with'"), ("a[?length()]", "takes 1"), ("a[", "not a JMES")],
)
def test_a_keep_that_cannot_work_is_a_mistake(start, keep, message):
    with pytest.raises(ConfigError, match=message):
        load(start.write(f'tools: {{a: {{keep: "{keep}"}}}}'))
