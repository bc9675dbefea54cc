"""What only the Responses API has."""

import json
from decimal import Decimal

import pytest
from aiohttp import web

from tests.support.provider import Call, Turn, asks, call

NO_SEARCH = "tools: {search_web: {calls: 0}}"


def response(*output, **fields):
    usage = {"input_tokens": 5, "output_tokens": 5}
    return web.json_response({"id": "resp_1", "status": "completed", "output": list(output), "usage": usage, **fields})


def events_in(reply):
    return [json.loads(line[6:]) for line in reply.data.splitlines() if line.startswith(b"data: {")]


@pytest.fixture
async def unchecked(start, partner):
    """A proxy in front of a server that plays given replies, for items that the strict mock does not know."""

    async def unchecked(policy, *replies):
        queue = list(replies)

        async def answer(_):
            return queue.pop(0)

        partner.answer = answer
        return await start(policy, upstreams={"openai": {"kind": "openai", "url": partner.url}})

    return unchecked


async def test_a_spliced_stream_has_one_id_unique_indexes_and_no_withheld_call(start, provider):
    proxy = await start(NO_SEARCH)
    provider.play(
        asks(call("search_web"), text="One.", thinking="Hm."), asks(call("search_web"), call("read"), text="Two.")
    )

    reply = await proxy.ask("responses-stream")

    events = events_in(reply)
    added, done = (
        [e["output_index"] for e in events if e["type"] == f"response.output_item.{w}"] for w in ("added", "done")
    )
    assert b"search_web" not in reply.data
    assert added == done == [0, 1, 2, 3]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert len({event["response"]["id"] for event in events if "response" in event}) == 1
    assert [item["type"] for item in events[-1]["response"]["output"]] == [
        "reasoning",
        "message",
        "message",
        "function_call",
    ]


async def test_a_stop_inside_a_stream_fails_the_response_and_sends_an_error(start, provider):
    proxy = await start(f"{{limits: {{refusals: 0}}, {NO_SEARCH}}}")
    provider.play(asks(call("search_web"), text="One."))

    *_, failed, error = events_in(await proxy.ask("responses-stream"))

    assert (failed["type"], failed["response"]["error"]["code"]) == ("response.failed", "invalid_prompt")
    assert "refusal_limit" in error["error"]["message"]


async def test_a_stream_with_no_output_index_is_judged(start, provider):
    def strip(events):
        return [event.replace(b'"output_index"', b'"other"') for event in events]

    proxy = await start(NO_SEARCH)
    provider.play(asks(call("search_web"), call("read"), text="One.", edit_stream=strip))

    reply = await proxy.ask("responses-stream")

    assert (b"search_web" in reply.data, b'"read"' in reply.data) == (False, True)


async def test_text_as_input_and_a_custom_tool(start, provider):
    proxy = await start("{announce: true, tools: {exec: {calls: 0}}}")
    provider.play(asks(Call("exec", "ls -l", "call_1", "custom")), Turn("Done."))

    reply = await proxy.agent("responses").client.responses.create(model="test-model", input="List them.")

    assert reply.output_text == "Done."
    assert provider.asked[1].history[-1]["type"] == "custom_tool_call_output"
    assert provider.asked[1].said[0].startswith("List them.\n\n[runbrake] budgets")


@pytest.mark.parametrize(
    ("tool", "fields"),
    [
        ("shell", {"action": {"commands": ["ls"]}}),
        ("local_shell", {"action": {"type": "exec", "command": ["ls"]}}),
        ("apply_patch", {"operation": {"type": "delete_file", "path": "a"}}),
        ("computer", {"action": {"type": "click"}}),
    ],
)
async def test_a_built_in_tool_that_the_agent_runs_is_refused_in_its_own_form(unchecked, partner, tool, fields):
    asked = {"type": f"{tool}_call", "call_id": "call_1", **fields}
    proxy = await unchecked(f"tools: {{{tool}: {{calls: 0}}}}", response(asked), response())

    assert (await (await proxy.ask("responses")).json())["output"] == []

    _, again, result, *rest = (await partner.requests[1].json())["input"]
    assert (again, result["type"], result["call_id"]) == (asked, f"{tool}_call_output", "call_1")
    assert f"[runbrake] budget_exceeded: {tool}" in json.dumps([result, rest])


async def test_hosted_tools_pass_and_are_charged(start, provider):
    proxy = await start("tools: {'*': {calls: 0}}")
    provider.play(
        Turn("Found.", hosted=[{"type": "web_search_call", "id": f"ws_{n}", "status": "completed"} for n in range(2)])
    )

    assert await proxy.agent("responses-stream").run() == "Found."
    assert Decimal((await proxy.trajectory())["cost"]) == provider.bill + Decimal("0.02")


async def test_reasoning_that_the_provider_did_not_keep_is_not_sent_back(start, provider):
    proxy = await start(NO_SEARCH)
    provider.play(asks(call("search_web"), thinking="Hm."), Turn("Done."))

    assert await proxy.agent("responses", include=[]).run() == "Done."


async def test_commentary_is_no_answer(unchecked):
    message = {"type": "message", "role": "assistant", "phase": "commentary", "content": []}
    proxy = await unchecked("", response(message))

    await proxy.ask("responses")

    assert (await proxy.trajectory())["state"] == "active"


async def test_a_compaction_is_charged_is_no_step_and_sees_the_hidden_turns(start, provider):
    proxy = await start(f"{{limits: {{steps: 2, cost: 1, output_tokens: 100}}, {NO_SEARCH}}}")
    provider.play(asks(call("search_web"), thinking="Hm."), Turn("Done."))
    agent = proxy.agent("responses")
    await agent.run()

    tools = provider.asked[0].body["tools"]
    await agent.client.responses.compact(
        model="test-model", input=agent.messages, instructions="Be brief.", extra_body={"tools": tools}
    )

    run = await proxy.trajectory()
    assert provider.compacted[0].told
    assert "max_output_tokens" not in provider.compacted[0].body
    assert (run["steps"], Decimal(run["cost"])) == (2, provider.bill)


async def test_history_that_the_provider_keeps_is_counted_before_a_ceiling_admits_it(start, provider):
    proxy = await start("limits: {tokens: 30000}")
    earlier = await (await proxy.ask("responses", "elsewhere", prompt="word " * 20_000)).json()

    first, second = [await proxy.ask("responses", previous_response_id=earlier["id"], prompt=text) for text in "ab"]

    assert (first.status, second.headers["X-Runbrake-Outcome"]) == (200, "token_limit")


@pytest.mark.parametrize(
    ("policy", "fields", "refused"),
    [
        (NO_SEARCH, {"conversation": "conv_1"}, True),
        ("loops: {identical: {notice_at: 2}}", {"conversation": "conv_1"}, True),
        ("limits: {steps: 3}", {"conversation": "conv_1"}, False),
        ("limits: {steps: 3}", {"background": True}, True),
        ("", {"background": True}, False),
    ],
)
async def test_what_cannot_be_enforced_is_refused_by_name(unchecked, partner, policy, fields, refused):
    reply = await (await unchecked(policy, response())).ask("responses", **fields)

    assert (reply.status, len(partner.requests)) == ((400, 0) if refused else (200, 1))
    assert (f"`{next(iter(fields))}`".encode() in reply.data) == refused


@pytest.mark.parametrize("path", ["/openai/v1/responses", "/openai/responses?api-version=2025-04-01"])
async def test_azures_paths(start, path):
    proxy = await start("limits: {steps: 1}")

    replies = [await proxy.post(f"/openai{path}", json={"model": "test-model", "input": "Hi"}) for _ in range(2)]

    assert [reply.status for reply in replies] == [200, 400]


@pytest.mark.parametrize("given", [5, [1], [{"role": 5}], None])
async def test_a_malformed_input(start, provider, given):
    reply = await (await start()).ask("responses", input=given)

    assert (reply.status, b"`input" in reply.data, provider.asked) == (400, True, [])


async def test_a_conversation_that_the_provider_keeps_is_one_trajectory(unchecked):
    proxy = await unchecked("limits: {steps: 2}", response(), response())

    replies = [await proxy.ask("responses", None, prompt=text, conversation={"id": "conv_1"}) for text in "abc"]

    assert [reply.status for reply in replies] == [200, 200, 400]


async def test_a_turn_that_comes_back_as_references_keeps_its_edit_and_its_trajectory(unchecked, partner):
    refused, granted = (
        {"type": "function_call", "id": f"fc_{name}", "call_id": call(name).id, "name": name, "arguments": "{}"}
        for name in ("search_web", "read")
    )
    proxy = await unchecked(NO_SEARCH, response(refused, granted), response())
    result = {"type": "function_call_output", "call_id": granted["call_id"], "output": "A page."}

    first = await proxy.ask("responses", None)
    history = [{"role": "user", "content": "Hello"}, {"type": "item_reference", "id": "fc_read"}, result]
    second = await proxy.ask("responses", None, input=history)

    assert first.headers["X-Trajectory-Id"] == second.headers["X-Trajectory-Id"]
    _, *calls, observation, last = (await partner.requests[1].json())["input"]
    assert (calls, observation["call_id"], last) == ([refused, granted], refused["call_id"], result)
