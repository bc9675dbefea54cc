"""What real providers send and require, beyond the plain case."""

import asyncio
import json

import aiohttp
import pytest
from aiohttp import web

from runbrake.formats.anthropic.format import ANTHROPIC
from runbrake.formats.body import Body
from runbrake.formats.responses.format import RESPONSES
from tests.support import rules, shapes
from tests.support.provider import Turn, asks, call
from tests.support.proxy import PATHS, request_body
from tests.support.shapes import event

BAN = "tools: {delete_db: {calls: 0}}"
USAGE = {"input_tokens": 3, "output_tokens": 2}
FROM_CODE = {"caller": {"type": "code_execution_20260120", "tool_id": "srvtoolu_1"}}


def until_told(turn):
    return lambda asked: Turn("I cannot.") if "[runbrake]" in asked.raw.decode() else turn


def body(**fields):
    return Body(json.dumps({"model": "m", **fields}).encode())


def message_of(turn, **fields):
    return shapes.anthropic_whole(turn, {"id": "msg_1", "model": "test-model", **fields}, USAGE)


def inside_message_start(message):
    events = [{"type": "message_start", "message": message}, {"type": "message_stop"}]
    return Turn(edit_stream=lambda _: [event(each, each["type"]) for each in events])


# Re-asks and restored turns


@pytest.mark.parametrize(
    ("style", "extra"),
    [
        ("anthropic-stream", {"toolset_name": "browser"}),
        ("responses", {"caller": {"type": "program", "caller_id": "call_1"}}),
        ("chat-stream", {"channel": "commentary", "executed_tools": [{"index": 0}]}),
    ],
)
async def test_a_refused_call_goes_back_with_the_fields_that_a_request_needs(start, provider, style, extra):
    provider.script = until_told(asks(call("delete_db"), extra=extra))
    agent = (await start(BAN)).agent(style)

    assert await agent.run() == "I cannot."
    await agent.run(say="Thanks.")

    provider.assert_history_only_grew()


@pytest.mark.parametrize("place", ["reply", "message_delta", "message_start"])
async def test_the_re_ask_names_the_container_in_which_the_code_waits(start, provider, place):
    turn, container = asks(call("delete_db"), extra=FROM_CODE), {"id": "container_1"}
    named = b'"container": {"id": "container_1"}, "stop_sequence"'
    turn.edit_stream = lambda events: [each.replace(b'"stop_sequence"', named) for each in events]
    message = message_of(turn, container=container)
    first = {"reply": web.json_response(message), "message_delta": turn, "message_start": inside_message_start(message)}
    provider.script = until_told(first[place])

    reply = await (await start(BAN)).ask("anthropic", stream=place != "reply", container={"skills": []})

    assert (reply.status, b"delete_db" in reply.data) == (200, False)
    assert provider.asked[1].body["container"] == {"skills": [], "id": "container_1"}


@pytest.mark.parametrize("policy", ["", BAN])
async def test_calls_inside_message_start_are_counted_and_pass_as_they_came(start, provider, policy):
    provider.play(inside_message_start(message_of(asks(call("read")))))
    proxy = await start(policy)

    reply = await proxy.ask("anthropic-stream")

    assert (reply.data, (await proxy.trajectory())["calls"]) == (provider.asked[0].sent, 1)


HOSTED = {
    "search": [
        {"type": "tool_search_call", "execution": "server", "call_id": None, "arguments": {}},
        {"type": "tool_search_output", "execution": "server", "call_id": None, "tools": []},
    ],
    "shell": [
        {"type": "shell_call", "call_id": "s", "environment": {"type": "container_reference"}, "action": {}},
        {"type": "shell_call_output", "call_id": "s", "output": []},
    ],
}


@pytest.mark.parametrize("tool", HOSTED)
async def test_the_output_of_a_hosted_tool_is_part_of_the_turn(start, provider, tool):
    provider.play(asks(call("delete_db"), call("read"), hosted=HOSTED[tool]), Turn("Done."))
    agent = (await start(BAN)).agent("responses", trajectory=None)

    await agent.run()

    assert len({response.headers["X-Trajectory-Id"] for response in agent.responses}) == 1
    assert [item.get("type") for item in provider.asked[1].history].count(HOSTED[tool][1]["type"]) == 1
    assert provider.asked[1].results[0].startswith("[runbrake]")


# Anthropic's threads


class Threads:
    """Keeps the history under each reply's id, and lets a thread go on from a reply only once."""

    def __init__(self, *turns):
        self.turns, self.kept, self.read = list(turns), {}, []

    async def answer(self, request):
        asked = await request.json()
        parent = asked["thread"].get("previous_message_id")
        self.read = (self.kept.pop(parent) if parent else []) + asked["messages"]
        turn, head = self.turns.pop(0), {"id": f"msg_{len(self.turns)}", "model": "test-model"}
        message = shapes.anthropic_whole(turn, head, USAGE)
        self.kept[head["id"]] = [*self.read, {"role": "assistant", "content": message["content"]}]
        if not asked.get("stream"):
            return web.json_response(message)
        return web.Response(body=b"".join(shapes.anthropic_stream(turn, head, USAGE)), content_type="text/event-stream")


@pytest.mark.parametrize("style", ["anthropic", "anthropic-stream"])
async def test_a_thread_is_one_trajectory_and_keeps_its_refusals(start, aiohttp_raw_server, style):
    batch = asks(call("delete_db"), call("read", page=2))
    threads = Threads(asks(call("read", page=1)), asks(call("delete_db")), batch, Turn("Done."))
    url = str((await aiohttp_raw_server(threads.answer)).make_url("/"))
    proxy = await start(f"{{{BAN}, unknown_tool: refuse}}", upstreams={"anthropic": {"kind": "anthropic", "url": url}})
    tools = [{"name": "read", "input_schema": {}}]
    agent = proxy.agent(style, trajectory=None, extra_body={"thread": {"type": "create"}, "tools": tools})

    async def go_on():
        agent.messages.clear()
        thread = {"type": "continue", "previous_message_id": agent.replies[-1].id}
        agent.options["extra_body"] = {"thread": thread, "tools": []}

    assert await agent.run(between_steps=go_on) == "Done."

    rules.check_anthropic({"messages": threads.read})
    assert (len(threads.read), json.dumps(threads.read).count("[runbrake]")) == (7, 2)
    assert len({response.headers["X-Trajectory-Id"] for response in agent.responses}) == 1


# Tools on offer


def test_tools_that_the_history_adds_are_on_offer():
    addition = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": {"name": "late"}}}
    for block in (addition, {"type": "compaction", "tool_changes": [addition]}):
        assert ANTHROPIC.offered(body(messages=[{"role": "system", "content": [block]}])) == {"late"}
    for change in ("add", "replace"):
        update = {"type": "configuration_update", "tools": {change: [{"type": "function", "name": "late"}]}}
        assert RESPONSES.offered(body(input=[update])) == {"late"}


async def test_gemini_takes_one_object_for_a_list(start, provider):
    provider.script = until_told(asks(call("invented")))
    proxy = await start("unknown_tool: refuse")

    reply = await proxy.ask("gemini", tools={"function_declarations": {"name": "read"}})

    assert (reply.status, "read" in provider.asked[1].results[0]) == (200, True)


# Wrap-ups


async def test_a_wrap_up_goes_before_a_closing_system_message_and_stays_there(start, provider):
    proxy = await start("{limits: {steps: 1}, on_limit: wrap_up, scope: turn}")
    provider.play(asks(call("read")), Turn("Stopped.", thinking="Sum up."), Turn("Bye."))
    agent = proxy.agent("anthropic")
    await agent.use_tools((await agent.step())[1])
    agent.messages.append({"role": "system", "content": "Be quick."})

    assert [await agent.run(), await agent.run(say="Thanks.")] == ["Stopped.", "Bye."]
    provider.assert_history_only_grew()


async def test_a_wrap_up_on_gemini_keeps_the_rest_of_the_tool_config(start, provider):
    proxy = await start("{limits: {steps: 1}, on_limit: wrap_up}")
    tools = [{"googleSearch": {}}, {"functionDeclarations": [{"name": "read"}]}]
    calling = {"mode": "ANY", "allowedFunctionNames": ["read"]}
    config = {"includeServerSideToolInvocations": True, "functionCallingConfig": calling}
    provider.play(asks(call("read")), Turn("Stopped."))

    for prompt in ("One", "Two"):
        await proxy.ask("gemini", prompt=prompt, tools=tools, toolConfig=config)

    assert provider.asked[1].body["toolConfig"] == config | {"functionCallingConfig": {"mode": "NONE"}}


# Streams that go on after an error


async def test_a_chat_stream_passes_whole_and_the_usage_beside_its_error_is_charged(start, provider):
    error = event({"error": {"message": "Cut."}, "usage": {"prompt_tokens": 43, "completion_tokens": 10}})
    provider.play(Turn("Hello", edit_stream=lambda events: [*events[:-2], error, 0.01, events[-1]]))
    proxy = await start(BAN)

    reply = await proxy.ask("chat-stream")

    assert (reply.data, (await proxy.settled())["tokens"]["input"]) == (provider.asked[0].sent, 43)


async def test_response_failed_follows_an_error(start, provider):
    failed = {"type": "response.failed", "response": {"status": "failed", "output": [], "usage": USAGE}}
    ending = [event({"type": "error", "message": "Cut."}, "error"), 0.01, event(failed, "response.failed")]
    provider.play(Turn("Hello", edit_stream=lambda events: [*events[:-1], *ending]))
    proxy = await start(BAN)

    reply = await proxy.ask("responses-stream")

    assert (reply.data, (await proxy.settled())["tokens"]["input"]) == (provider.asked[0].sent, 3)


@pytest.mark.parametrize("style", ["chat-stream", "anthropic-stream", "responses-stream", "gemini-stream"])
async def test_no_banned_call_passes_after_an_error(start, provider, style):
    error = event({"type": "error", "error": {"message": "Cut."}}, "error")
    provider.play(asks(call("delete_db"), edit_stream=lambda events: [error, *events]))

    reply = await (await start(BAN)).ask(style)

    assert (b"Cut." in reply.data, b"delete_db" in reply.data) == (True, False)


async def test_a_stream_that_stays_open_after_its_error_is_ended(start, provider, monkeypatch):
    monkeypatch.setattr("runbrake.relay.model_driver.SECONDS_AFTER_AN_ERROR", 0.01)
    provider.play(Turn(edit_stream=lambda _: [event({"error": {"message": "Cut."}}), asyncio.Event()]))

    assert b"Cut." in (await (await start()).ask("chat-stream")).data


# A whole reply that follows blank lines


async def trickled(proxy, provider, *turns):
    """Return the body, where the upstream sends its first reply only once the agent has had a blank line."""
    has_blank = asyncio.Event()

    async def trickle(asked):
        provider.play(*turns[1:] or turns)
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        await response.prepare(asked.request)
        await response.write(b"\n \n")
        await has_blank.wait()
        usage = {"prompt_tokens": 9, "completion_tokens": 2}
        await response.write(json.dumps(shapes.chat_whole(turns[0], {"id": "r"}, usage)).encode())
        return response

    provider.script = trickle
    async with proxy.http.post(f"{proxy.url}/t/run-1{PATHS['chat']}", json=request_body("chat")) as reply:
        assert await reply.content.read(1) == b"\n"
        has_blank.set()
        return await reply.read()


async def test_blank_lines_keep_the_client_waiting_and_the_reply_is_still_judged(start, provider, quick_keep_alives):
    proxy = await start(BAN)

    data = await trickled(proxy, provider, asks(call("delete_db")), Turn("I cannot."))

    assert json.loads(data)["choices"][0]["message"]["content"] == "I cannot."
    assert (await proxy.settled())["steps"] == 2


async def test_a_stop_after_blank_lines_breaks_the_reply_and_the_retry_gets_it(start, provider, quick_keep_alives):
    proxy = await start(f"{{{BAN}, limits: {{steps: 1}}}}")

    with pytest.raises(aiohttp.ClientPayloadError):
        await trickled(proxy, provider, asks(call("delete_db")))

    assert (await proxy.ask()).headers["X-Runbrake-Outcome"] == "step_limit"


async def test_a_quick_reply_after_blank_lines_keeps_its_stop_status(start, provider):
    reply = shapes.chat_whole(asks(call("delete_db")), {"id": "r"}, None)
    provider.play(web.Response(text="\n\n" + json.dumps(reply), content_type="application/json"))

    assert (await (await start(f"{{{BAN}, limits: {{steps: 1}}}}")).ask()).status == 400
