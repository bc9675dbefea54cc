"""What only Gemini has."""

import json

import pytest

from tests.support.provider import Turn, asks, call

MODEL = "/gemini/v1beta/models/test-model"


@pytest.mark.parametrize("style", ["gemini", "gemini-stream"])
async def test_the_signature_of_a_refused_first_call_goes_to_the_next_and_back(start, provider, style):
    proxy = await start("tools: {search_web: {calls: 0}}")
    provider.play(asks(call("search_web"), call("read", page=1), call("read", page=2)), Turn("Done."))
    agent = proxy.agent(style)

    await agent.run()

    assert ["thought_signature" in part for part in agent.messages[1]["parts"] if "function_call" in part] == [
        True,
        False,
    ]
    assert ["thoughtSignature" in part for part in provider.asked[1].body["contents"][1]["parts"]] == [
        True,
        False,
        False,
    ]
    assert ["[runbrake]" in result for result in provider.asked[1].results] == [True, False, False]


async def test_a_repeat_with_no_id_is_told_its_own_result_and_not_its_neighbours(start, provider):
    proxy = await start("loops: {identical: {refuse_at: 2}}")
    provider.play(asks(call("read", page=1), call("read", page=2)), asks(call("read", page=2)), Turn("Done."))

    await proxy.agent("gemini", tools={"read": lambda page: f"text of page {page}"}).run()

    assert "<earlier_result>text of page 2<" in provider.asked[-1].results[-1]


async def test_the_cap_is_lowered_in_the_spelling_that_the_request_uses(start, provider):
    await (await start("limits: {output_tokens: 99}")).ask(
        "gemini", generation_config={"max_output_tokens": 500, "seed": 1}
    )

    assert provider.asked[0].body["generation_config"] == {"max_output_tokens": 99, "seed": 1}
    assert "generationConfig" not in provider.asked[0].body


@pytest.mark.parametrize(
    ("path", "body", "says"),
    [
        (f"{MODEL}:generateContent", {"contents": []}, "`contents`"),
        (f"{MODEL}:generateContent", {"contents": ["Hi"]}, "`contents[0]`"),
        (f"{MODEL}:streamGenerateContent", {"contents": [{"parts": []}]}, "alt=sse"),
        (
            f"{MODEL}:generateContent",
            {"contents": [{}], "tools": [{}], "generationConfig": {"candidateCount": 2}},
            "`candidateCount`",
        ),
        ("/typo/v1beta/models/m:generateContent", {}, "gemini"),
    ],
)
async def test_a_request_that_is_refused_gets_geminis_error_shape(start, provider, path, body, says):
    reply = await (await start("tools: {search_web: {calls: 1}}")).post(path, json=body)

    error = json.loads(reply.data)["error"]
    assert (error["code"], provider.asked) == (reply.status, [])
    assert error["status"] in ("INVALID_ARGUMENT", "FAILED_PRECONDITION", "NOT_FOUND")
    assert says in error["message"]
