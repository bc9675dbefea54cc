"""Bedrock's InvokeModel, where each maker has a body of its own. Claude's rules are in `test_hosted_claude`."""

import asyncio
import base64
import json
import os
from decimal import Decimal
from unittest import mock
from urllib.parse import quote

import pytest
from aiohttp import web
from botocore.exceptions import ClientError

from tests.support import bedrock_client, bedrock_shapes, hosted
from tests.support.provider import INPUT_PRICE, PRICES, Turn, asks, call

ARN = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3"
CLAUDE = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 100, "messages": [{"role": "user", "content": "Hi"}]}
ANY_PRICE = {"*": PRICES["test-model"]}
BAN = "tools: {delete_db: {calls: 0}}"


def invoke(proxy, model, body, action="invoke"):
    return proxy.post(f"/bedrock/model/{quote(model, safe='')}/{action}", json=body)


def invoke_streamed(proxy):
    return invoke(proxy, "test-model", CLAUDE, "invoke-with-response-stream")


async def with_boto3(proxy, streams, model="test-model"):
    """Return the whole reply, or the events of the stream."""
    with mock.patch.dict(os.environ, proxy.environment(), clear=True):
        client = bedrock_client.plain_client()
    request = {"modelId": model, "body": json.dumps(CLAUDE)}

    def run():
        if not streams:
            return json.load(client.invoke_model(**request)["body"])
        events = client.invoke_model_with_response_stream(**request)["body"]
        return [json.loads(event["chunk"]["bytes"]) for event in events]

    try:
        return await asyncio.to_thread(run)
    finally:
        client.close()


@pytest.mark.parametrize("streams", [False, True])
async def test_boto3_gets_no_refused_call_and_does_not_retry_a_stop(start, provider, streams):
    proxy = await start(f"{BAN}\nlimits: {{steps: 2, cost: 1}}", prices=ANY_PRICE)
    provider.play(asks(call("delete_db")), Turn("No."))

    reply = json.dumps(await with_boto3(proxy, streams, ARN))
    with pytest.raises(ClientError, match=r"ValidationException.*step_limit") as stop:
        await with_boto3(proxy, streams, ARN)

    assert ("delete_db" in reply, "end_turn" in reply) == (False, True)
    assert stop.value.response["ResponseMetadata"]["RetryAttempts"] == 0
    assert {asked.request.raw_path.split("/")[2] for asked in provider.asked} == {quote(ARN, safe="")}


async def test_boto3_raises_the_upstreams_error_to_a_re_ask_inside_the_stream(start, provider):
    denied = web.json_response({"message": "Not yours."}, status=403)
    provider.play(asks(call("delete_db"), text="So."), denied)

    with pytest.raises(ClientError, match="Not yours"):
        await with_boto3(await start(BAN), streams=True)


@pytest.mark.parametrize("policy", ["", BAN])
async def test_a_stream_that_no_rule_acts_on_keeps_its_bytes(start, provider, policy):
    def in_pieces(frames):
        data = b"".join(frames)
        return [data[at : at + 97] for at in range(0, len(data), 97)]

    provider.play(asks(call("search_web"), text="So.", thinking="Hm.", edit_stream=in_pieces))
    proxy = await start(policy)

    assert (await invoke_streamed(proxy)).data == provider.asked[0].sent
    assert Decimal((await proxy.trajectory())["cost"]) == provider.bill


async def test_an_exception_frame_is_raised_and_no_held_call_goes_with_it(start, provider):
    failure = bedrock_shapes.exception("modelStreamErrorException", "It broke.")
    provider.play(asks(call("delete_db"), text="So.", edit_stream=lambda frames: [*frames[:-2], failure]))

    reply = await invoke_streamed(await start(BAN))

    *chunks, (last, _) = bedrock_shapes.frames_in(reply.data)
    events = b"".join(base64.b64decode(json.loads(payload)["bytes"]) for _, payload in chunks)
    assert (last, b"text_delta" in events, b"delete_db" in events) == ("modelStreamErrorException", True, False)


async def test_a_call_inside_the_opening_event_is_judged(start, provider):
    calls = [{"type": "tool_use", "id": name, "name": name, "input": {}} for name in ("delete_db", "search_web")]
    usage = {"input_tokens": 1, "output_tokens": 1}
    opening = {"type": "message_start", "message": {"content": calls, "stop_reason": "tool_use", "usage": usage}}
    provider.play(Turn(edit_stream=lambda frames: [hosted.chunk(json.dumps(opening).encode()), frames[-1]]))

    events = await with_boto3(await start(BAN), streams=True)

    assert [event["content_block"]["name"] for event in events if "content_block" in event] == ["search_web"]


@pytest.mark.parametrize("odd", [hosted.chunk(b"not JSON"), bedrock_shapes.event("chunk", bytes="e3!0=")])
async def test_a_chunk_that_cannot_be_read_does_not_pass_under_a_tool_rule(start, provider, odd):
    provider.play(Turn("So.", edit_stream=lambda frames: [frames[0], odd, *frames[1:]]))

    guarded, free = [await invoke_streamed(await start(policy)) for policy in (BAN, "")]

    assert (b"upstream_failed" in guarded.data, odd in guarded.data, odd in free.data) == (True, False, True)


@pytest.mark.parametrize(
    ("model", "body"),
    [
        ("amazon.titan-embed-text-v2:0", {"inputText": "x" * 400}),
        ("us.cohere.embed-v4:0", {"texts": ["x" * 400], "input_type": "search_query"}),
        (ARN, {"taskType": "SINGLE_EMBEDDING", "singleEmbeddingParams": {"text": {"value": "x" * 400}}}),
    ],
)
async def test_an_embedding_is_charged_as_reported_and_is_no_step(start, provider, model, body):
    proxy = await start("limits: {steps: 1, cost: 1}", prices=ANY_PRICE)

    assert [(await invoke(proxy, model, body)).status for _ in range(2)] == [200, 200]

    run = await proxy.trajectory()
    assert (run["steps"], Decimal(run["cost"])) == (0, 2 * hosted.EMBEDDING_TOKENS * INPUT_PRICE)


async def test_any_other_body_is_refused_by_name_under_a_limit(start, provider):
    proxy = await start("limits: {steps: 5}")
    others = [
        ("us.amazon.nova-pro-v1:0", {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]}),
        (ARN, {"prompt": "Hi"}),
        (ARN, {"inputText": "Hi", "textGenerationConfig": {}}),
        ("amazon.titan-text-express-v1", {"inputText": "Hi"}),
        ("openai.gpt-oss-120b-1:0", CLAUDE),
        ("anthropic.claude-v2", ["not an object"]),
    ]

    for model, body in others:
        reply = await invoke(proxy, model, body)
        assert (reply.status, reply.headers["x-amzn-ErrorType"]) == (400, "ValidationException")
        assert (b"InvokeModel" in reply.data, b"Use Converse" in reply.data) == (True, True)

    assert provider.asked == provider.other == []


async def test_a_tier_and_a_guardrail_are_read_from_the_headers(start, logged):
    proxy = await start()
    path = "/bedrock/model/us.anthropic.claude-sonnet-4-5-20250929-v1:0/invoke"
    dearer = {"X-Amzn-Bedrock-Service-Tier": "priority", "X-Amzn-Bedrock-GuardrailIdentifier": "g"}

    await proxy.post(path, json=CLAUDE, trajectory="usual")
    await proxy.post(path, json=CLAUDE, trajectory="dearer", headers=dearer)

    usual, run = await proxy.trajectory("usual"), await proxy.trajectory("dearer")
    assert round(Decimal(run["cost"]) / Decimal(usual["cost"]), 2) == Decimal("1.75")
    assert [line["why"] for line in logged("call_not_priced")] == ["hosted_tool"]
