"""Turns that providers write only now and then, and what must be sent back of them."""

import json

import pytest
from aiohttp import web

from runbrake.formats.anthropic.format import ANTHROPIC
from runbrake.formats.chat.format import CHAT
from runbrake.formats.responses.format import RESPONSES
from tests.formats.test_provider_habits import BAN, USAGE, body, message_of, until_told
from tests.support import gemini_shapes, shapes
from tests.support.provider import Turn, asks, call
from tests.support.shapes import event

PROMPT = {"role": "user", "content": "Hello"}
BANNED = {"type": "function_call", "call_id": "call_8f3kq0z7w1m5x9c2v6b4", "name": "delete_db", "arguments": "{}"}
GRANTED = BANNED | {"call_id": "call_4b6v2c9x5m1w7z0qk3f8", "name": "read"}
RESULT = {"type": "function_call_output", "call_id": GRANTED["call_id"], "output": "Text."}


class Replies:
    """Answers each request with the next of these documents or lists of events, and then with the last again."""

    def __init__(self, replies):
        self.replies, self.asked = list(replies), []

    async def answer(self, request):
        self.asked.append(await request.json())
        reply = self.replies[min(len(self.asked), len(self.replies)) - 1]
        if isinstance(reply, dict):
            return web.json_response(reply)
        events = b"".join(event(each, each.get("type")) for each in reply)
        return web.Response(body=events, content_type="text/event-stream")


@pytest.fixture
def replying(start, aiohttp_raw_server):
    async def replying(policy, *replies):
        upstream = Replies(replies)
        url = str((await aiohttp_raw_server(upstream.answer)).make_url("/"))
        upstreams = {kind: {"kind": kind, "url": url} for kind in ("openai", "anthropic", "gemini")}
        return await start(policy, upstreams=upstreams), upstream.asked

    return replying


def trajectories(*replies):
    return len({reply.headers["X-Trajectory-Id"] for reply in replies})


# Responses


def response(*output, id="resp_1"):
    return {"id": id, "status": "completed", "output": list(output), "usage": USAGE}


def kinds(request):
    return [item.get("type", "message") for item in request["input"]]


async def test_a_tool_that_an_earlier_chained_request_added_is_not_unknown(replying):
    proxy, asked = await replying("unknown_tool: refuse", response(), response(GRANTED, id="resp_2"))
    tools = [{"type": "function", "name": "search"}]
    added = {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": "read"}]}

    await proxy.ask("responses", tools=tools, input=[added, PROMPT])
    reply = await proxy.ask("responses", tools=tools, previous_response_id="resp_1")

    assert (json.loads(reply.data)["output"], len(asked)) == ([GRANTED], 2)


@pytest.mark.parametrize("place", [0, 1, 2])
async def test_a_compaction_beside_a_refused_call_goes_back_once(replying, place):
    output = [BANNED, GRANTED]
    output[place:place] = [
        {"type": "compaction", "encrypted_content": "x"},
        {"type": "configuration_update", "id": "u"},
    ]
    proxy, asked = await replying(BAN, response(*output), response())

    delivered = json.loads((await proxy.ask("responses")).data)["output"]
    await proxy.ask("responses", input=[PROMPT, *delivered, RESULT])

    assert asked[1]["input"][:5] == [PROMPT, *output]
    assert kinds(asked[1])[5:] == ["function_call_output"] * 2


async def test_a_turn_with_a_question_for_the_client_is_delivered_without_its_refused_call(replying):
    search = {"type": "tool_search_call", "execution": "client", "call_id": "s", "arguments": {}}
    found = {"type": "tool_search_output", "execution": "client", "call_id": "s", "tools": []}
    proxy, asked = await replying(BAN, response(BANNED, search), response())

    assert json.loads((await proxy.ask("responses")).data)["output"] == [search]
    await proxy.ask("responses", input=[PROMPT, search, found])

    assert kinds(asked[1])[1:] == ["function_call", "tool_search_call", "function_call_output", "tool_search_output"]


async def test_a_read_of_the_clients_video_is_a_call(replying):
    read = {"type": "video_read_call", "call_id": "v", "execution": "client", "video_id": "film"}
    proxy, asked = await replying("tools: {video_read: {calls: 0}}", response(read), response())

    await proxy.ask("responses")

    assert asked[1]["input"][-1].keys() == {"type", "call_id", "execution", "status", "output"}
    hosted = [read | {"execution": "server"}, {"type": "video_read_call_output", "call_id": "v", "execution": "server"}]
    [turn] = map(json.loads, RESPONSES.messages(body(input=hosted)))
    assert RESPONSES.calls(turn) == []


async def test_a_search_that_xai_has_run_is_no_call(replying):
    search = {"type": "custom_tool_call", "call_id": "xs_call-1", "name": "x_keyword_search", "input": "{}"}
    proxy, _ = await replying("unknown_tool: refuse", response(search))

    reply = await proxy.ask("responses", tools=[{"type": "x_search"}])

    assert (json.loads(reply.data)["output"], (await proxy.trajectory())["calls"]) == ([search], 0)


# Anthropic

DELETE = {"type": "tool_use", "id": "toolu_1", "name": "delete_db", "input": {}}
HAND_OVER = {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}}


def message(*content, stop_reason="end_turn"):
    return message_of(Turn()) | {"content": list(content), "stop_reason": stop_reason}


def block(index, content, *deltas, **ending):
    return [
        {"type": "content_block_start", "index": index, "content_block": content},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index, **ending},
    ]


def stream(*events):
    closing = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": USAGE}
    return [{"type": "message_start", "message": message(stop_reason=None)}, *events, closing, {"type": "message_stop"}]


async def test_a_re_ask_has_only_what_anthropic_takes_back(replying):
    thought = {"type": "thinking", "thinking": "", "signature": "s"}
    first = stream(
        *block(0, thought),
        *block(1, {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}),
        *block(2, DELETE | {"name": "read"}, incomplete=True),
        *block(2, HAND_OVER),
        *block(3, thought, {"type": "thinking_delta", "thinking": "", "estimated_tokens": 9}),
        *block(4, DELETE),
    )
    proxy, asked = await replying(BAN, first, stream(*block(0, {"type": "text", "text": "No."})))
    tokens = {"fallback_credit_token": "t", "resumption": {"type": "enabled", "token": "t"}}

    reply = await proxy.ask("anthropic-stream", **tokens)

    assert asked[1]["messages"][1]["content"] == [HAND_OVER, thought, DELETE]
    assert (asked[1]["fallback_credit_token"], asked[1]["resumption"]) == (None, {"type": "enabled"})
    events = [json.loads(line[5:]) for line in reply.data.splitlines() if line.startswith(b"data:")]
    assert [each["index"] for each in events if each["type"] == "content_block_start"] == [0, 1, 2, 2, 3, 4]


async def test_a_hosted_result_inside_message_start_is_part_of_the_turn(replying):
    result = {"type": "code_execution_tool_result", "tool_use_id": "srvtoolu_1", "content": {}}
    first = stream(*block(1, DELETE))
    first[0]["message"]["content"] = [result]
    proxy, asked = await replying(BAN, first, stream())

    await proxy.ask("anthropic-stream")

    assert asked[1]["messages"][1]["content"] == [result, DELETE]


async def test_a_banned_call_does_not_pass_for_being_incomplete(replying):
    proxy, _ = await replying(BAN, stream(*block(0, DELETE, incomplete=True)), stream())

    assert b"delete_db" not in (await proxy.ask("anthropic-stream")).data


async def test_a_history_that_is_cut_down_to_its_compaction_stays_in_its_run(replying):
    summary = {"type": "compaction", "content": "The user has said hello."}
    proxy, _ = await replying("", message({"type": "text", "text": "Hi."}), message(summary), message())
    more = {"role": "user", "content": "More."}
    histories = [[PROMPT], [PROMPT, {"role": "assistant", "content": "Hi."}, more]]
    histories.append([{"role": "assistant", "content": [summary]}, {"role": "user", "content": "Go on."}])

    assert trajectories(*[await proxy.ask("anthropic", None, messages=each) for each in histories]) == 1


async def test_a_reply_that_the_client_joins_to_its_prefill_stays_in_its_run(replying):
    proxy, _ = await replying("", message({"type": "text", "text": " is 4."}))
    begun = [PROMPT, {"role": "assistant", "content": "It"}]
    joined = [PROMPT, {"role": "assistant", "content": "It is 4."}, {"role": "user", "content": "Why?"}]

    assert trajectories(*[await proxy.ask("anthropic", None, messages=each) for each in (begun, joined)]) == 1


def test_a_result_may_fail_by_its_status():
    assert ANTHROPIC.is_error({"type": "tool_result", "status": "failed"})


# Chat Completions


def thinking_block(text, signature=""):
    return {"type": "thinking", "thinking": text, "signature": signature}


def encrypted(data):
    return {"type": "reasoning.encrypted", "index": 0, "data": data}


@pytest.mark.parametrize(
    ("key", "pieces", "whole"),
    [
        ("reasoning_content", [""], ""),
        ("content", ["", [{"type": "thinking", "thinking": []}, {"type": "text", "text": "I"}], " will"], "I will"),
        ("thinking_blocks", [[thinking_block("a")], [thinking_block("", "s")]], [thinking_block("a", "s")]),
        ("thinking_blocks", [[thinking_block("a")], [thinking_block("a", "s")]], [thinking_block("a", "s")]),
        ("reasoning_details", [[encrypted("a")], [encrypted("b")]], [encrypted("a"), encrypted("b")]),
    ],
)
async def test_a_streamed_turn_goes_back_as_a_whole_reply_would_have_it(replying, key, pieces, whole):
    bare_call = {"tool_calls": [{"index": 0, "id": "c", "function": {"name": "delete_db"}}]}
    chunks = [*(shapes.chat_chunk({key: piece}) for piece in pieces), shapes.chat_chunk(bare_call, "tool_calls")]
    proxy, asked = await replying(BAN, chunks, [shapes.chat_chunk({"content": "No."}, "stop")])

    await proxy.ask("chat-stream")

    turn = asked[1]["messages"][1]
    assert (turn[key], turn["tool_calls"][0]["function"]["arguments"]) == (whole, "{}")


async def test_a_restored_turn_keeps_the_agents_empty_field_for_thinking(start, provider):
    provider.play(asks(call("delete_db"), call("read"), thinking="Both."), Turn("Done."))
    agent = (await start(BAN)).agent("chat")

    async def empty_it():
        agent.messages[-1]["reasoning_content"] = ""

    await agent.run(between_steps=empty_it)

    assert provider.asked[1].body["messages"][1]["reasoning_content"] == ""


def test_tools_in_a_system_message_are_on_offer():
    tools = [{"type": "function", "function": {"name": "late"}}]
    assert CHAT.offered(body(messages=[{"role": "system", "tools": tools}])) == {"late"}


async def test_a_wrap_up_on_mistral_does_not_follow_a_result_directly(start, provider):
    provider.script = until_told(asks(call("read")))
    proxy = await start("{limits: {steps: 1}, on_limit: wrap_up}")

    assert await proxy.agent("chat", model="mistral-large-latest").run() == "I cannot."
    assert [each["role"] for each in provider.asked[1].body["messages"]][2:] == ["tool", "assistant", "user"]


# Gemini


def candidate(part, finish="STOP"):
    return gemini_shapes.chunk([part], usage=gemini_shapes.usage(3, 2), finish=finish)


async def test_a_continuation_stays_in_its_run_and_its_re_ask_has_no_token(replying):
    unfinished = candidate({"text": "First"}, "CONTINUATION")
    unfinished["candidates"][0]["continuationToken"] = "a+b/"
    replies = [unfinished, candidate({"functionCall": {"name": "delete_db"}}), candidate({"text": "No."})]
    proxy, asked = await replying(BAN, *replies)

    assert trajectories(await proxy.ask("gemini", None), await proxy.ask("gemini", None, continuationToken="a-b_")) == 1
    assert [request.get("continuationToken") for request in asked] == [None, "a-b_", None]


async def test_a_call_that_is_streamed_in_pieces_is_one_call(replying):
    values = [
        ("$.to[0].city", "stringValue", "Pa"),
        ("$.to[0].city", "stringValue", "ris"),
        ("$['n']", "numberValue", 2),
    ]
    pieces = [{"name": "go", "willContinue": True}]
    pieces += [{"partialArgs": [{"jsonPath": path, kind: value}], "willContinue": True} for path, kind, value in values]
    chunks = [candidate({"functionCall": piece}, None) for piece in pieces]
    proxy, _ = await replying("", [*chunks, candidate({"functionCall": {}})], candidate({"text": "Done."}))
    contents = [
        {"role": "user", "parts": [{"text": "Hello"}]},
        {"role": "model", "parts": [{"functionCall": {"name": "go", "args": {"to": [{"city": "Paris"}], "n": 2}}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "go", "response": {}}}]},
    ]

    first = await proxy.ask("gemini-stream", None)

    assert trajectories(first, await proxy.ask("gemini", None, contents=contents)) == 1
    assert (await proxy.trajectory(first.headers["X-Trajectory-Id"]))["calls"] == 1
