"""What flows at once, what is held, and how a stream ends when things go wrong."""

import asyncio
import json
import re
from decimal import Decimal

import pytest
from aiohttp import web

from runbrake.relay import response_writer
from tests.support import bedrock_shapes, shapes
from tests.support.agent import ERRORS
from tests.support.provider import DROP, Turn, asks, call
from tests.support.proxy import eventually, path_for, request_body

BEATS = {
    "chat-stream": b": keep-alive",
    "anthropic-stream": b'{"type":"ping"}',
    "responses-stream": b'{"type":"response.in_progress"',
    "gemini-stream": b"\r\n\r\n\r\n",
    "bedrock-stream": b"runbrakeKeepAlive",
}
WITH_PIECES = pytest.mark.parametrize("style", ["chat-stream", "anthropic-stream"])


@pytest.fixture(params=BEATS)
def style(request):
    return request.param


def open_stream(proxy, style, trajectory="run-1"):
    return proxy.http.post(f"{proxy.url}/t/{trajectory}{path_for(style)}", json=request_body(style))


async def read_until(reply, marker):
    seen = b""
    while marker not in seen:
        seen += (chunk := await reply.content.readany())
        assert chunk, seen
    return seen


def pausing_after(marker, gate):
    def edit(events):
        at = next(at for at, event in enumerate(events) if marker in event) + 1
        return [*events[:at], gate, *events[at:]]

    return edit


async def test_text_flows_at_once_and_a_held_call_is_covered_by_keep_alives(start, provider, style, monkeypatch):
    monkeypatch.setattr(response_writer, "KEEP_ALIVE_SECONDS", 0.1)
    proxy, gate = await start("tools: {search_web: {calls: 3}}"), asyncio.Event()
    provider.play(
        asks(call("search_web", q="marker"), call("other"), text="Looking", edit_stream=pausing_after(b"marker", gate))
    )

    async with open_stream(proxy, style) as reply:
        held = await read_until(reply, BEATS[style])
        gate.set()
        rest = await reply.read()

    assert b"Looking" in held
    assert b"search_web" not in held
    assert b"search_web" in rest


@pytest.mark.slow
async def test_keep_alives_cover_a_reask_and_the_sdk_takes_them(start, provider, style, monkeypatch):
    monkeypatch.setattr(response_writer, "KEEP_ALIVE_SECONDS", 0.1)
    proxy = await start("tools: {search_web: {calls: 0}}")
    slow = Turn("Done.", edit_stream=lambda events: [2.5, *events])
    provider.script = lambda asked: slow if asked.told else asks(call("search_web"), text="Looking.")

    raw, answer = await asyncio.gather(proxy.ask(style, "raw"), proxy.agent(style).run())

    assert BEATS[style] in raw.data
    assert answer.split() in (["Looking.", "Done."], ["Looking.Done."])


async def test_a_call_that_no_rule_could_refuse_is_not_held(start, provider, style):
    proxy, gate = await start("tools: {search_web: {calls: 3}}"), asyncio.Event()
    provider.play(asks(call("write_file", q="marker"), call("other"), edit_stream=pausing_after(b"marker", gate)))

    async with open_stream(proxy, style) as reply:
        assert b"write_file" in await read_until(reply, b"marker")
        gate.set()


@WITH_PIECES
async def test_a_spliced_stream_is_one_well_formed_reply(start, provider, style):
    proxy = await start("tools: {search_web: {calls: 0}}")
    provider.play(asks(call("search_web"), text="One."), asks(call("search_web"), call("a"), call("b"), text="Two."))

    reply = await proxy.ask(style)

    assert b"search_web" not in reply.data
    events = [json.loads(line[6:]) for line in reply.data.splitlines() if line.startswith(b"data: {")]
    if style == "chat-stream":
        deltas = [event["choices"][0]["delta"] for event in events]
        assert {event["id"] for event in events} == {"reply_1"}
        assert sum("role" in delta for delta in deltas) == reply.data.count(b"[DONE]") == 1
        assert [piece["index"] for delta in deltas for piece in delta.get("tool_calls", [])] == [0, 0, 1, 1]
        assert [reason for event in events if (reason := event["choices"][0]["finish_reason"])] == ["tool_calls"]
    else:
        kinds = [event["type"] for event in events]
        assert [kinds.count(kind) for kind in ("message_start", "message_delta", "message_stop")] == [1, 1, 1]
        assert [event["index"] for event in events if event["type"] == "content_block_start"] == [0, 1, 2, 3]


def piece(call_id=None, name=None, arguments="", **index):
    function = {"arguments": arguments} | ({"name": name} if name else {})
    return shapes.event(
        shapes.chat_chunk({"tool_calls": [{**index, "id": call_id, "type": "function", "function": function}]})
    )


@pytest.mark.parametrize(
    "pieces",
    [
        [
            piece("a", "read", '{"n":', index=0),
            piece(None, None, "1}", index=0),
            piece("b", "read", '{"n":2}', index=0),
        ],
        [piece("a", "read", '{"n":'), piece(None, None, "1}"), piece("b", "read", '{"n":'), piece(None, None, "2}")],
        [
            piece("a", "read", "{", index=0),
            piece("b", "read", '{"n":2}', index=1),
            piece(None, None, '"n":1}', index=0),
        ],
        [
            piece("a", "read", '{"n":', index=0),
            piece("a", "read", "1}", index=0),
            piece("b", "read", '{"n":2}', index=1),
        ],
        [piece("a", "re", index=0), piece(None, "ad", '{"n":1}', index=0), piece("b", "read", '{"n":2}', index=1)],
        [piece("a", "read", '{"n":1}', index=0), piece("a", "read", '{"n":2}', index=0)],
    ],
    ids=["same-index", "no-index", "interleaved", "repeated-name", "split-name", "same-id-and-index"],
)
async def test_two_streamed_calls_stay_two_calls(start, provider, pieces):
    proxy = await start("tools: {read: {calls: 1}}")
    provider.play(asks(call("read"), edit_stream=lambda events: [events[0], *pieces, *events[-3:]]))

    reply = await proxy.ask("chat-stream")

    events = [event for event in (await proxy.trajectory())["events"] if event["type"].startswith("call_")]
    assert [(e["type"], e["tool"], e["arguments"]) for e in events] == [
        ("call_granted", "read", '{"n":1}'),
        ("call_refused", "read", '{"n":2}'),
    ]
    assert b"2}" not in reply.data


@pytest.mark.parametrize("ending", [[DROP], [], [b'data: {"half an ev']], ids=["reset", "clean-end", "half-event"])
async def test_a_stream_that_breaks_off_is_an_error_and_gives_no_held_call(start, provider, style, ending):
    proxy = await start("tools: {search_web: {calls: 3}}")
    agent = proxy.agent(style)
    if ending and ending[0] is not DROP and "bedrock" in style:
        ending = [bedrock_shapes.event("contentBlockStop")[:30]]

    def break_off_once_the_agent_is_reading(events):
        return [*events[: -1 if "gemini" in style else -3], lambda: agent.responses, *ending]

    provider.play(asks(call("search_web", q="x"), text="Looking.", edit_stream=break_off_once_the_agent_is_reading))

    with pytest.raises(ERRORS, match="upstream_failed"):
        await agent.run()

    run = await proxy.trajectory()
    assert (run["steps"], run["tools"]) == (1, {})
    assert [event["estimated"] for event in run["events"] if event["type"] == "step_settled"] == [True]


@WITH_PIECES
async def test_an_upstreams_own_error_event_passes(start, provider, style):
    proxy = await start("limits: {steps: 1}")
    error = shapes.event({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}, "error")
    provider.play(Turn("Never sent.", edit_stream=lambda events: [events[0], error]), Turn("Done."))

    with pytest.raises(ERRORS, match="Overloaded"):
        await proxy.agent(style).run()

    assert await proxy.agent(style).run() == "Done."


async def test_a_client_that_leaves_is_charged_a_step_and_an_estimate(start, provider, style):
    proxy = await start()
    provider.play(
        Turn("one two three four five six seven", edit_stream=lambda events: [*events[:-1][:9], asyncio.Event()])
    )

    async with open_stream(proxy, style) as reply:
        await read_until(reply, b"three")
        reply.close()

    run = await proxy.settled()
    assert run["steps"] == 1
    assert Decimal(run["cost"]) > 0
    assert run["tokens"]["output"] > 1


async def test_200_dropped_streams_leave_no_task_or_socket(start, provider):
    proxy = await start()
    provider.play(Turn("Hello", edit_stream=lambda events: [events[0], asyncio.Event()]))
    (await proxy.http.get(f"{proxy.admin_url}/readyz")).close()  # SQLite opens its side files at their first use
    tasks, sockets = len(asyncio.all_tasks()), await proxy.metric("process_open_fds")

    async def drop(number):
        async with open_stream(proxy, "chat-stream", f"run-{number % 10}") as reply:
            await reply.content.readany()
            reply.close()

    await asyncio.gather(*map(drop, range(200)))

    async def is_as_before():
        return await proxy.metric("process_open_fds") <= sockets

    await eventually(lambda: provider.open == 0 and len(asyncio.all_tasks()) <= tasks)
    await eventually(is_as_before)
    assert [(await proxy.settled(f"run-{number}"))["steps"] for number in range(10)] == [20] * 10


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
async def test_one_huge_event_in_small_chunks_passes_as_it_came(start, provider, newline):
    huge = shapes.event(shapes.chat_chunk({"content": "x" * 2_000_000}))

    def edit(events):
        whole = b"".join([events[0], b": a comment\n\n", huge, *events[1:]]).replace(b"\n", newline)
        return [whole[at : at + 9999] for at in range(0, len(whole), 9999)]

    provider.play(Turn("Done.", edit_stream=edit))

    reply = await (await start()).ask("chat-stream", stream_options={"include_usage": True})

    assert reply.data == provider.asked[0].sent


async def test_a_call_whose_every_piece_has_a_new_id_is_one_call(start, provider):
    proxy = await start("limits: {tool_calls: 1}")
    pieces = [piece("a1", "read", index=0), piece("a2", None, '{"n"', index=0), piece("a3", None, ":1}", index=0)]
    provider.play(asks(call("read"), edit_stream=lambda events: [events[0], *pieces, *events[-3:]]))

    await proxy.ask("chat-stream")

    assert (await proxy.trajectory())["tools"] == {"read": {"calls": 1, "refused": 0, "cost": "0"}}


async def test_indexes_run_on_from_those_that_the_client_has_seen(start, provider):
    proxy = await start("tools: {search_web: {calls: 0}}")
    pieces = [piece(name, name, "{}", index=at) for at, name in enumerate(["read", "search_web", "write"], 1)]
    provider.play(asks(call("read"), edit_stream=lambda events: [events[0], *pieces, *events[-3:]]))

    reply = await proxy.ask("chat-stream")

    assert re.findall(rb'"index": ?(\d), ?"id": ?"(\w+)"', reply.data) == [(b"1", b"read"), (b"2", b"write")]


@pytest.mark.parametrize("label", ["application/json", "text/plain"])
async def test_a_stream_under_another_label_and_choice_is_judged(start, provider, label):
    events = shapes.chat_stream(asks(call("search_web")), {"id": "r"}, None)
    body = b"".join(events).replace(b'"choices": [{"index": 0', b'"choices": [{"index": 1')
    provider.play(web.Response(body=body, content_type=label), Turn("Done."))

    reply = await (await start("tools: {search_web: {calls: 0}}")).ask("chat-stream")

    assert b"search_web" not in reply.data
    assert b"Done." in reply.data


async def test_a_hidden_turn_is_put_together_as_the_server_meant_it(start, provider):
    details = [{"text": "One "}, {"text": "two."}, {"signature": "s"}]
    deltas = [
        {"voice": "analysis", "reasoning_details": [{"type": "reasoning.text", "index": 0, **d}]} for d in details
    ]
    extra = [shapes.event(shapes.chat_chunk(delta)) for delta in deltas]
    provider.play(asks(call("search_web"), edit_stream=lambda events: [events[0], *extra, *events[1:]]), Turn("Done."))

    await (await start("tools: {search_web: {calls: 0}}")).ask("chat-stream")

    hidden = provider.asked[1].body["messages"][1]
    assert hidden["voice"] == "analysis"
    assert hidden["reasoning_details"] == [{"type": "reasoning.text", "index": 0, "text": "One two.", "signature": "s"}]


@WITH_PIECES
async def test_an_answer_from_a_server_that_ends_it_in_its_own_way_is_completed(start, provider, style):
    proxy = await start()
    provider.play(Turn("Done.", edit_stream=lambda events: [each.replace(b'"stop"', b'"eos"') for each in events[:-1]]))

    assert (await proxy.ask(style)).data.count(b"error") == 0
    assert (await proxy.trajectory())["outcome"] == "completed"
