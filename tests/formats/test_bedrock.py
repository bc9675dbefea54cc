"""What is peculiar to Bedrock's Converse. All that it shares with other formats is tested by `style`."""

import asyncio
import json
import os
from decimal import Decimal
from unittest import mock

import pytest
from aiohttp import web
from botocore.exceptions import ClientError, EventStreamError

from runbrake.core.faults import Fault
from runbrake.formats.bedrock.format import CONVERSE
from runbrake.formats.body import Body
from runbrake.formats.media import media_in
from runbrake.formats.splicer import StreamRules
from tests.support import bedrock_client, bedrock_shapes
from tests.support.bedrock_client import TOOLS
from tests.support.bedrock_shapes import event, frames_in
from tests.support.provider import PRICES, Turn, asks, call
from tests.support.proxy import request_body

BAN = 'tools: {"delete_*": {calls: 0}}'
PROFILE = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc123"
HELLO = request_body("bedrock") | {"modelId": "test-model"}
MARK = {"cachePoint": {"type": "default"}}
USE = {"toolUseId": "a", "name": "delete_db"}


@pytest.fixture(params=["bedrock", "bedrock-stream"])
def style(request):
    return request.param


def plain_boto3(proxy):
    """boto3 on its own sockets, and the status of each of its tries."""
    with mock.patch.dict(os.environ, proxy.environment(), clear=True):
        client = bedrock_client.plain_client(proxies={})
    tries = []

    def note(response_dict, **_):
        tries.append(response_dict["status_code"])

    client.meta.events.register("response-received", note)
    return client, tries


# boto3's errors and retries


async def test_boto3_raises_a_stop_after_one_try(start, provider):
    proxy = await start("limits: {steps: 0}")
    client, tries = plain_boto3(proxy)

    with pytest.raises(client.exceptions.ValidationException, match="step_limit") as raised:
        await asyncio.to_thread(client.converse_stream, **HELLO)

    assert raised.value.response["ResponseMetadata"]["HTTPHeaders"]["x-runbrake-outcome"] == "step_limit"
    assert (tries, provider.asked) == ([400], [])


async def test_boto3_retries_when_the_sidecar_has_no_room(start, monkeypatch):
    client, tries = plain_boto3(await start())
    monkeypatch.setattr("runbrake.relay.app.MAX_REQUESTS", 0)
    client.meta.events.register("response-received", lambda **_: monkeypatch.undo())

    with mock.patch("botocore.endpoint.time") as clock:
        await asyncio.to_thread(client.converse, **HELLO)

    assert tries == [503, 200]
    clock.sleep.assert_called_once_with(1)


async def test_an_exception_in_mid_stream_reaches_boto3_without_the_sidecars_key(start, provider):
    upstream = {"kind": "bedrock", "url": provider.url, "headers": {"Authorization": "Bearer fake-bedrock-api-key"}}
    proxy = await start(f"{BAN}\nlimits: {{steps: 1}}", upstreams={"bedrock": upstream})
    error = bedrock_shapes.exception("throttlingException", "Too many for fake-bedrock-api-key.")
    provider.play(Turn("Never sent.", edit_stream=lambda events: [events[0], error]), Turn("Done."))

    with pytest.raises(EventStreamError, match=r"throttlingException.*Too many for \[redacted\]"):
        await proxy.agent("bedrock-stream").run()

    assert await proxy.agent("bedrock-stream").run() == "Done."


async def test_a_throttled_reask_ends_a_stream_with_an_exception_of_that_type(start, provider, monkeypatch):
    monkeypatch.setattr("runbrake.engine.retrying.REASK_PAUSES", ())
    proxy = await start(BAN)
    headers = {"x-amzn-ErrorType": "ThrottlingException:http://internal.example/"}
    provider.play(asks(call("delete_db")), web.json_response({"message": "Slow."}, status=429, headers=headers))

    with pytest.raises(EventStreamError, match=r"throttlingException.*Slow"):
        await proxy.agent("bedrock-stream").run()


# Who calls, and which model


async def test_a_run_is_inferred_by_the_access_key_and_not_by_the_signature(start, provider):
    proxy = await start()
    provider.script = lambda asked: Turn("Done.") if asked.results else asks(call("search_web"))
    agent = proxy.agent("bedrock", None)

    await agent.run()

    assert len({asked.request.headers["Authorization"] for asked in provider.asked}) == 2
    run = await proxy.trajectory(agent.responses[0].headers["X-Trajectory-Id"])
    assert (run["steps"], len(run["conversations"])) == (2, 1)


async def test_an_arn_stays_escaped_and_names_the_model(start, provider, style):
    upstream = {"kind": "bedrock", "url": provider.url, "models": {PROFILE: "test-model"}}
    proxy = await start("limits: {cost: 1}", upstreams={"bedrock": upstream})

    await proxy.agent(style, model=PROFILE).run()

    assert "%3Aapplication-inference-profile%2Fabc123/converse" in provider.asked[0].request.raw_path
    run = await proxy.trajectory()
    assert [event["model"] for event in run["events"] if event["type"] == "step_admitted"] == [PROFILE]
    assert Decimal(run["cost"]) == provider.bill


async def test_a_stored_prompt_is_refused_by_name_under_a_limit(start, provider):
    client, _ = plain_boto3(await start("limits: {steps: 5}"))

    with pytest.raises(ClientError, match="Prompt management"):
        await asyncio.to_thread(client.converse, modelId="arn:aws:bedrock:us-east-1:123456789012:prompt/ABCDEFGHIJ:1")


# Money


async def test_cache_reads_and_writes_are_charged_beside_the_input_by_their_lifetimes(start, provider, style):
    price = {"input": 1, "output": 10, "cache_read": 100, "cache_write": 1000, "cache_write_1h": 10_000}
    proxy = await start(prices={"test-model": price})
    details = [{"ttl": "1h", "inputTokens": 5}, {"ttl": "5m", "inputTokens": 4}]
    cached = {"cacheReadInputTokens": 3, "cacheWriteInputTokens": 9, "cacheDetails": details}
    provider.play(Turn("Done.", usage=bedrock_shapes.usage(1, 2) | cached))

    await proxy.agent(style).run()

    assert Decimal((await proxy.trajectory())["cost"]) == Decimal("0.054321")


def test_a_tier_is_read_from_the_request_and_from_the_end_of_a_stream():
    tier = {"serviceTier": {"type": "flex"}}
    splicer = CONVERSE.splicer(body(), StreamRules(lambda _: False))

    splicer.read(event("metadata", **tier))

    assert splicer.reply().tier == CONVERSE.cost_params(body(**tier)).tier == {"service_tier": "flex"}


async def test_a_stream_that_breaks_before_its_usage_is_delivered_and_charged_an_estimate(start, provider):
    proxy = await start(BAN)
    provider.play(Turn("Done.", edit_stream=lambda events: events[:-1]))

    reply = await proxy.ask("bedrock-stream")

    assert frames_in(reply.data)[-1][0] == "messageStop"
    events = (await proxy.trajectory())["events"]
    assert [event["estimated"] for event in events if event["type"] == "step_settled"] == [True]


def body(**fields):
    return Body(json.dumps(fields).encode(), "m")


async def test_a_cap_keeps_the_other_settings_and_lowers_claudes_thinking(start, provider):
    proxy = await start("limits: {output_tokens: 3000}")
    own = {"thinking": {"type": "enabled", "budget_tokens": 8000}, "top_k": 5}

    await proxy.ask("bedrock", inferenceConfig={"maxTokens": 9000, "topP": 1}, additionalModelRequestFields=own)

    sent = provider.asked[0].body
    assert sent["inferenceConfig"] == {"maxTokens": 3000, "topP": 1}
    assert sent["additionalModelRequestFields"] == own | {"thinking": {"type": "enabled", "budget_tokens": 1500}}


def test_a_cap_in_the_models_own_words_is_lowered_where_it_stands():
    request = body(additionalModelRequestFields={"max_tokens": 9000})

    assert CONVERSE.cost_params(request).cap == 9000
    assert CONVERSE.capped(request, 50, "") == {"additionalModelRequestFields": b'{"max_tokens":50}'}


@pytest.mark.parametrize("config", [b'{"maxTokens": 9000, "maxTokens": 1}', b'{"maxTokens": "9"}', b"[]"])
def test_a_cap_that_could_be_read_in_two_ways_is_refused(config):
    with pytest.raises(Fault, match="inferenceConfig"):
        CONVERSE.cost_params(Body(b'{"inferenceConfig": %s}' % config, "m"))


async def test_an_added_cap_above_the_models_own_is_lowered(start, provider):
    proxy = await start("limits: {cost: 1}")
    message = "The maximum tokens you requested exceeds the model limit of 5120. Try again with a lower value."
    provider.play(web.json_response({"message": message}, status=400), Turn("Done."))

    assert await proxy.agent("bedrock").run() == "Done."
    assert provider.asked[-1].cap == 5120


async def test_a_long_input_is_counted_at_the_model_behind_a_profile(start, provider):
    proxy = await start("limits: {cost: 0.5}", prices={"us.maker.model-v1:0": PRICES["test-model"]})

    assert await proxy.agent("bedrock-stream", model="us.maker.model-v1:0", prompt="X" * 300_000).run() == "Done."
    assert [asked.model for asked in provider.counted] == ["maker.model-v1:0"]


def test_images_and_files_are_found_in_results_too():
    image = {"image": {"format": "png", "source": {"bytes": "AAAA"}}}
    video = {"video": {"format": "mp4", "source": {"s3Location": {"uri": "s3://b/v"}}}}
    text = {"document": {"name": "a", "source": {"text": "Words."}}}
    message = {"role": "user", "content": [{"toolResult": {"content": [image]}}, video, text]}

    assert list(media_in(message)) == [(True, image), (False, video)]


# History


async def test_the_agents_own_count_is_of_the_history_that_the_model_reads(start, provider):
    proxy = await start(BAN)
    provider.play(asks(call("delete_db")), Turn("I cannot."))
    agent = proxy.agent("bedrock")
    await agent.run()
    agent.say("Why not?")

    counted = {"converse": {"messages": agent.messages, "toolConfig": TOOLS}}
    reply = await agent.client.call("count_tokens", modelId="test-model", input=counted)

    assert (reply["inputTokens"], provider.counted[0].told) == (provider.counted[0].tokens, True)
    assert (await proxy.trajectory())["steps"] == 2


async def test_a_hosted_tool_is_no_call_and_stays_in_the_turn(start, provider, style):
    proxy = await start("tools: {'*': {calls: 0}}")
    use = {"toolUseId": "h", "name": "nova_code_interpreter", "input": {"snippet": "1"}, "type": "server_tool_use"}
    result = {"toolUseId": "h", "type": "nova_code_interpreter_result", "content": [{"json": {"stdOut": "1"}}]}
    hosted = [{"toolUse": use}, {"toolResult": result}]
    provider.play(asks(call("submit"), hosted=hosted, extra={"type": "tool_use"}), Turn("Done.", hosted=hosted))

    assert await proxy.agent(style).run() == "Done."

    *kept, submit = provider.asked[1].history[1]["content"]
    assert (kept, "type" in submit["toolUse"]) == (hosted, False)
    assert list((await proxy.trajectory())["tools"]) == ["submit"]


async def test_cache_points_stay_where_the_agent_put_them(start, provider):
    proxy = await start(BAN)
    provider.play(asks(call("delete_db"), call("read"), thinking="Hm."), Turn("Done."))
    agent = proxy.agent("bedrock")
    await agent.use_tools((await agent.step())[1])
    for message in agent.messages:
        message["content"].append(MARK)

    await agent.run()

    assert [message["content"][-1] for message in provider.asked[1].history] == [MARK] * 3
    assert (len(provider.asked[1].results), provider.asked[1].signatures) == (2, 1)


async def test_a_result_in_json_is_cleaned_like_one_in_text(start, provider):
    proxy = await start("tools: {read: {keep: wanted}}")
    provider.play(asks(call("read")), Turn("Done."))
    agent = proxy.agent("bedrock")
    await agent.use_tools((await agent.step())[1])
    agent.messages[-1]["content"][0]["toolResult"]["content"] = [{"json": {"wanted": [1], "noise": 2}}]

    await agent.run()

    assert provider.asked[1].results[0].startswith("[1]\n[runbrake]")


async def test_a_wrap_up_keeps_the_tools_frees_the_choice_and_has_a_turn_of_its_own(start, provider):
    proxy = await start("{limits: {steps: 1}, on_limit: wrap_up}")
    provider.play(asks(call("search_web")), Turn("I was stopped."))

    await proxy.agent("bedrock", toolConfig=TOOLS | {"toolChoice": {"any": {}}}).run()

    assert provider.asked[1].body["toolConfig"] == TOOLS
    assert [message["role"] for message in provider.asked[1].history] == ["user", "assistant"] * 2 + ["user"]


async def test_a_refused_call_goes_back_under_a_name_that_bedrock_takes(start, provider, style):
    proxy = await start('tools: {"*READ*": {calls: 0}}')
    provider.play(asks(call("$READ" + "x" * 64)), asks(call("<READ>"), call("search_web")), Turn("Done."))

    await proxy.agent(style).run()

    turns = [message for message in provider.asked[2].history if message["role"] == "assistant"]
    names = [each["name"] for turn in turns for each in CONVERSE.calls_in(turn)]
    assert names == ["_READ" + "x" * 59, "_READ_", "search_web"]


def test_thinking_with_no_signature_is_not_sent_back():
    unsigned, redacted = ({"reasoningContent": each} for each in ({"reasoningText": {}}, {"redactedContent": "AA=="}))

    assert CONVERSE.as_history(body(), {"content": [unsigned, redacted]}) == {"content": [redacted]}


# Streams


def begin(index, use):
    return event("contentBlockStart", contentBlockIndex=index, start={"toolUse": use})


def delta(index, **piece):
    return event("contentBlockDelta", contentBlockIndex=index, delta=piece)


def splice(events, strict=True):
    """Return what the agent gets under the ban, and the turn that was judged."""
    splicer = CONVERSE.splicer(body(), StreamRules(lambda name: name.startswith("delete_"), strict=strict))
    passed = splicer.read(b"".join(events))
    turn = splicer.reply().turn
    refused = [at for at, each in enumerate(CONVERSE.calls(turn)) if each.name.startswith("delete_")]
    return passed + splicer.deliver(refused), turn


def test_a_stream_is_put_together_as_a_whole_reply_would_be():
    citation = {"title": "A"}
    events = [
        delta(0, text=""),
        *(delta(1, reasoningContent={"redactedContent": piece}) for piece in ("YQ==", "Yg==")),
        *(delta(2, reasoningContent={key: word}) for word in "xy" for key in ("text", "signature")),
        delta(3, text="So."),
        delta(3, citation=citation),
        begin(4, USE | {"name": "read"}),
        event("novel", anything=1),
    ]

    passed, turn = splice(events)

    assert passed == b"".join(events)
    assert turn["content"] == [
        {"reasoningContent": {"redactedContent": "YWI="}},
        *({"reasoningContent": {"reasoningText": {"text": word, "signature": word}}} for word in "xy"),
        {"citationsContent": {"content": [{"text": "So."}], "citations": [citation]}},
        {"toolUse": USE | {"name": "read", "input": {}}},
    ]


ODD_STREAMS = {
    "no-start": [delta(0, toolUse=USE | {"input": "{}"})],
    "named-late": [begin(0, {"toolUseId": "a"}), delta(0, toolUse={"name": "delete_db", "input": "{}"})],
    "in-a-text": [delta(0, text="So."), delta(0, toolUse=USE)],
    "index-twice": [begin(0, USE | {"name": "read"}), begin(0, USE)],
    "after-the-end": [event("messageStop", stopReason="end_turn"), begin(0, USE)],
    "hosted-late": [begin(0, USE), delta(0, toolUse={"type": "server_tool_use"})],
}


@pytest.mark.parametrize("events", ODD_STREAMS.values(), ids=ODD_STREAMS)
def test_a_call_in_an_odd_stream_is_judged(events):
    passed, turn = splice(events)

    assert (CONVERSE.calls(turn)[-1].name, b"delete_db" in passed) == ("delete_db", False)


UNREADABLE_STREAMS = {
    "renamed": [begin(0, USE | {"name": "read"}), delta(0, toolUse={"name": "delete_db"})],
    "input-of-no-call": [begin(0, USE | {"name": "read"}), delta(1, toolUse={"input": "{}"})],
    "input-as-an-object": [begin(0, USE | {"name": "read"}), delta(0, toolUse={"input": {"a": 1}})],
    "name-in-a-list": [begin(0, {"name": ["delete_db"]})],
    "other-event": [event("novel", start={"toolUse": USE})],
    "not-json": [bedrock_shapes.raw_event("contentBlockStart", b'{"start": {"toolUse"')],
}


@pytest.mark.parametrize("events", UNREADABLE_STREAMS.values(), ids=UNREADABLE_STREAMS)
def test_a_stream_that_could_hide_a_call_is_a_fault_only_while_a_limit_is_at_stake(events):
    with pytest.raises(Fault, match="upstream_failed"):
        splice(events)

    assert splice(events, strict=False)[0] == b"".join(events)


@pytest.mark.parametrize("content", [{"toolUse": USE}, [[{"toolUse": USE}]], [{"toolUse": [USE]}]])
def test_so_is_a_whole_reply(content):
    with pytest.raises(Fault, match="upstream_failed"):
        CONVERSE.checked_reply(json.dumps({"output": {"message": {"content": content}}}).encode())
