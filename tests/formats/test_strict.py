"""While a limit depends on a reply's calls, each one is judged, or the reply is an error that holds no call."""

import json

import pytest
from aiohttp import web

from runbrake.core.faults import Fault
from runbrake.formats.anthropic.format import ANTHROPIC
from runbrake.formats.body import Body
from runbrake.formats.chat.format import CHAT
from runbrake.formats.framing import sse
from runbrake.formats.gemini.format import GEMINI
from runbrake.formats.responses.format import RESPONSES
from runbrake.formats.splicer import StreamRules
from tests.support import gemini_shapes, samples, shapes
from tests.support.provider import Turn, asks, call
from tests.support.shapes import event

WIRES = {"chat": CHAT, "anthropic": ANTHROPIC, "responses": RESPONSES, "gemini": GEMINI}
BAN = 'tools: {"delete_*": {calls: 0}}'
ERROR = {"error": {"message": "Overloaded"}}
FUNCTION = {"name": "delete_db", "arguments": "{}"}
TOOL_CALLS = {"tool_calls": [{"index": 0, "id": "a", "function": FUNCTION}]}
BLOCK = {"type": "tool_use", "id": "a", "name": "delete_db", "input": {}}
ITEM = {"type": "function_call", "call_id": "a", **FUNCTION}
CANDIDATE = {"content": {"parts": [{"functionCall": {"name": "delete_db"}}]}}


def splice(wire, events, strict=True):
    """Return what the agent gets of a stream under the ban, and the names of the calls that were judged."""
    request = Body(b'{"model": "m", "stream_options": {"include_usage": true}}')
    splicer = wire.splicer(request, StreamRules(lambda name: name.startswith("delete_"), strict=strict))
    parser = sse.Parser()
    passed = b"".join(map(splicer.feed, parser.feed(b"".join(events)) + parser.finish()))
    names = [each.name for each in wire.calls(splicer.reply().turn)]
    if not splicer.upstream_error:
        passed += splicer.deliver([at for at, name in enumerate(names) if name.startswith("delete_")])
    return passed, names


def piece(name, arguments="", **fields):
    return event(shapes.chat_chunk({"tool_calls": [{**fields, "function": {"name": name, "arguments": arguments}}]}))


def block_start(block):
    return event({"type": "content_block_start", "index": 0, "content_block": block})


def item_event(stage, item, **fields):
    return event({"type": f"response.output_item.{stage}", "item": item, **fields})


def response_event(stage, *output):
    return event({"type": f"response.{stage}", "response": {"id": "r", "output": output}})


@pytest.mark.parametrize("style", [name + suffix for name in WIRES for suffix in ("", "-stream")])
async def test_a_bad_byte_beside_a_forbidden_call_does_not_let_it_pass(start, provider, style):
    name = style.split("-")[0]
    streams = style.endswith("stream")
    data = samples.STREAMS[name] if streams else json.dumps(samples.REPLIES[name]).encode()
    data = data.replace(b'"name": "banned"', b'"note": "\xff", "name": "delete_db"')
    provider.play(web.Response(body=data, content_type="text/event-stream" if streams else "application/json"))
    proxy = await start(BAN)

    reply = await proxy.ask(style)

    assert b"delete_db" not in reply.data
    assert b'"read"' in reply.data
    assert (await proxy.trajectory())["tools"]["delete_db"]["refused"] == 1


async def test_a_reply_that_cannot_be_read_is_an_error_and_is_charged(start, provider):
    provider.play(web.Response(body=json.dumps(samples.REPLIES["chat"]).encode()[:-1], content_type="application/json"))
    proxy = await start(BAN)

    reply = await proxy.ask()

    assert (reply.status, (await reply.json())["error"]["code"]) == (502, "upstream_failed")
    assert b"banned" not in reply.data
    assert (await proxy.settled())["cost"] != "0"


async def test_a_stream_that_cannot_be_read_after_its_end_gives_no_held_call(start, provider):
    provider.play(asks(call("delete_db"), edit_stream=lambda events: [*events, b'data: {"half\n\n']))

    reply = await (await start("tools: {delete_db: {calls: 1}}")).ask("chat-stream")

    assert b"upstream_failed" in reply.data
    assert b"delete_db" not in reply.data


async def test_the_sdk_gets_the_calls_that_come_inside_message_start_less_the_refused_one(start, provider):
    message = shapes.anthropic_whole(
        asks(call("delete_db"), call("read", path="a")), {"id": "r"}, {"input_tokens": 3, "output_tokens": 2}
    )
    opening = event({"type": "message_start", "message": message}, "message_start")
    provider.play(Turn(edit_stream=lambda events: [opening, events[-1]]))
    agent = (await start(BAN)).agent("anthropic-stream")

    _, calls = await agent.step()

    assert [(name, arguments) for _, name, arguments in calls] == [("read", {"path": "a"})]
    assert agent.replies[0].stop_reason == "tool_use"


@pytest.mark.parametrize(
    ("pieces", "names"),
    [
        ([piece("delete", "{}", id="a", index=0), piece("_db", "{}", id="b", index=0)], ["delete", "_db"]),
        ([piece("delete", "{}", id="a", index=0), piece("_db", "{}", id="b", index=-1)], ["delete", "_db"]),
        ([piece("re", id="a", index=0), piece("ad", "{}", index=0)], ["read"]),
        ([piece("read", "{", id="a", index=0), piece("read", "}", index=0)], ["read"]),
    ],
    ids=["same-index", "negative-index", "split-name", "repeated-name"],
)
async def test_the_sdk_reads_the_names_that_were_judged(start, provider, pieces, names):
    pieces = [each.replace(b'"function"', b'"type": "function", "function"') for each in pieces]
    provider.play(asks(call("read"), edit_stream=lambda events: [events[0], *pieces, *events[-3:]]))
    proxy = await start(BAN)

    _, calls = await proxy.agent("chat-stream").step()

    assert [name for _, name, _ in calls] == names
    assert set((await proxy.trajectory())["tools"]) == set(names)


UNREADABLE_REPLIES = {
    "array": (GEMINI, [{"candidates": [CANDIDATE]}]),
    "second-choice": (CHAT, {"choices": [{"message": {}}, {"message": TOOL_CALLS}]}),
    "choices-as-object": (CHAT, {"choices": {"0": {"message": TOOL_CALLS}}}),
    "legacy-call": (CHAT, {"choices": [{"message": {"function_call": FUNCTION}}]}),
    "flat-call": (CHAT, {"choices": [{"message": {"tool_calls": [FUNCTION]}}]}),
    "two-names": (CHAT, {"choices": [{"message": {"tool_calls": [{"function": {"name": "a"}, "custom": FUNCTION}]}}]}),
    "error-with-call": (CHAT, {"choices": [{"message": TOOL_CALLS}], **ERROR}),
    "name-as-list": (ANTHROPIC, {"content": [BLOCK | {"name": ["delete_db"]}]}),
    "content-as-object": (ANTHROPIC, {"content": BLOCK}),
    "type-as-list": (RESPONSES, {"output": [ITEM | {"type": ["function_call"]}]}),
    "second-candidate": (GEMINI, {"candidates": [{}, CANDIDATE]}),
}


@pytest.mark.parametrize(("wire", "document"), UNREADABLE_REPLIES.values(), ids=UNREADABLE_REPLIES)
def test_a_whole_reply_that_could_hide_a_call_is_a_fault(wire, document):
    with pytest.raises(Fault, match="upstream_failed") as raised:
        wire.checked_reply(json.dumps(document).encode())

    assert "delete_db" not in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32-be"])
def test_a_whole_reply_is_given_as_plain_utf_8(encoding):
    text = json.dumps(samples.REPLIES["chat"], ensure_ascii=False)

    assert CHAT.checked_reply(text.encode(encoding))[0] == text.encode()


def test_a_repeated_key_is_given_only_with_the_value_that_was_judged():
    data = b'{"content": [{"type": "tool_use", "name": "delete_db", "name": "read"}]}'

    assert ANTHROPIC.checked_reply(data)[0] == b'{"content":[{"type":"tool_use","name":"read"}]}'


TEXT = event(shapes.chat_chunk({"content": "Hi"}))
UNREADABLE_STREAMS = {
    "cut-frame": (CHAT, [piece("delete_db", "{}")[:-9] + b"\n\n"]),
    "bad-byte-in-name": (CHAT, [piece("delete_db", "{}").replace(b"delete", b"del\xffete")]),
    "no-data-prefix": (CHAT, [json.dumps({"choices": [{"message": TOOL_CALLS}]}).encode()]),
    "json-beside-text": (CHAT, [TEXT, piece("delete_db", "{}")[6:-1] + TEXT]),
    "message-beside-text": (CHAT, [TEXT, event({"choices": [{"delta": {"content": "a"}, "message": TOOL_CALLS}]})]),
    "name-grows": (CHAT, [piece("delete", "{", index=0), piece("_db", "}", index=0)]),
    "chat-error": (CHAT, [event(shapes.chat_chunk(TOOL_CALLS) | ERROR)]),
    "other-type": (ANTHROPIC, [event({"type": "ping", "content_block": BLOCK}, "content_block_start")]),
    "name-in-delta": (ANTHROPIC, [event({"type": "content_block_delta", "index": 0, "delta": FUNCTION})]),
    "item-renamed": (RESPONSES, [item_event("added", ITEM), item_event("done", ITEM | {"name": "read"})]),
    "renamed-at-the-end": (RESPONSES, [item_event("done", ITEM | {"name": "read"}), response_event("completed", ITEM)]),
    "renamed-with-arguments": (
        RESPONSES,
        [
            item_event("added", ITEM | {"name": "read"}, output_index=0),
            event({"type": "response.function_call_arguments.done", "output_index": 0, **FUNCTION}),
        ],
    ),
    "gemini-error": (GEMINI, [gemini_shapes.event({"candidates": [CANDIDATE], **ERROR})]),
}


@pytest.mark.parametrize(("wire", "events"), UNREADABLE_STREAMS.values(), ids=UNREADABLE_STREAMS)
def test_a_stream_that_could_hide_a_call_is_a_fault(wire, events):
    with pytest.raises(Fault, match="upstream_failed") as raised:
        splice(wire, events)

    assert "delete_db" not in str(raised.value)


@pytest.mark.parametrize("case", ["cut-frame", "bad-byte-in-name", "no-data-prefix", "other-type", "gemini-error"])
def test_with_no_limit_at_stake_such_a_stream_passes_as_it_came(case):
    wire, events = UNREADABLE_STREAMS[case]

    assert splice(wire, events, strict=False)[0] == b"".join(events)


OTHER_ITEM = ITEM | {"call_id": "b", "name": "read"}
ODD_STREAMS = {
    "bare-cr": (CHAT, [piece("delete_db", "{}").replace(b"\n", b"\r")], ["delete_db"]),
    "after-done": (CHAT, [b"data: [DONE]\n\n", piece("delete_db")], ["delete_db"]),
    "index-twice": (ANTHROPIC, [block_start(BLOCK), block_start(BLOCK | {"name": "read"})], ["delete_db", "read"]),
    "output-index-twice": (
        RESPONSES,
        [item_event("done", ITEM, output_index=0), item_event("done", OTHER_ITEM, output_index=0)],
        ["delete_db", "read"],
    ),
    "no-ids": (RESPONSES, [item_event("done", {"type": "function_call", **FUNCTION})], ["delete_db"]),
    "called-hosted": (RESPONSES, [item_event("done", ITEM | {"environment": {"type": "container"}})], ["delete_db"]),
    "two-endings": (
        RESPONSES,
        [response_event("completed", ITEM), response_event("completed", OTHER_ITEM)],
        ["delete_db", "read"],
    ),
    "in-the-opening": (RESPONSES, [response_event("created", ITEM)], []),
    "in-a-failure": (RESPONSES, [response_event("failed", ITEM)], []),
}


@pytest.mark.parametrize(("wire", "events", "judged"), ODD_STREAMS.values(), ids=ODD_STREAMS)
def test_a_call_in_an_odd_stream_is_judged_or_left_out(wire, events, judged):
    passed, names = splice(wire, events)

    assert names == judged
    assert b"delete_db" not in passed


@pytest.mark.parametrize("name", WIRES)
def test_a_healthy_stream_passes_as_it_came_with_the_harmless_things_that_servers_add(name):
    extras = [b': cost {"usd": 1}\n\n', b"event: ping\ndata: ping\n\n", b"retry: 5\n\n", b"data:\n\n"]
    events = [*extras, samples.STREAMS[name], b"data: [DONE]\n\n"]

    assert splice(WIRES[name], events) == (b"".join(events), ["banned", "read"])


def test_geminis_bare_error_passes():
    error = json.dumps(ERROR, indent=1).encode()

    assert splice(GEMINI, [error]) == (error, [])
