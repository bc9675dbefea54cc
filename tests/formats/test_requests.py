"""A request's cost is bounded as the server will read the request."""

import json
from decimal import Decimal

import pytest
from aiohttp import web

from runbrake.core.faults import Fault
from runbrake.formats.anthropic.format import ANTHROPIC
from runbrake.formats.body import Body
from runbrake.formats.chat.format import CHAT
from runbrake.formats.gemini.format import GEMINI
from runbrake.formats.mcp import messages as mcp
from runbrake.formats.responses.format import RESPONSES
from tests.support.provider import Turn


def body(**fields):
    return Body(json.dumps(fields).encode(), "m")


def capped(wire, cap, **fields):
    request = body(**fields)
    return json.loads(request.changed(wire.capped(request, cap, "max_tokens")))


def thinking(budget):
    return {"type": "enabled", "budget_tokens": budget}


async def test_a_chat_request_with_a_thinking_budget_stays_within_the_cost_limit(start, provider):
    def gateway(asked):
        if asked.cap and asked.cap <= asked.body["thinking"]["budget_tokens"]:
            message = "max_tokens must be greater than thinking.budget_tokens"
            return web.json_response({"error": {"message": message}}, status=400)
        return Turn("Long.", output=40_000)

    provider.script = gateway
    proxy = await start("limits: {cost: 0.05}")

    await proxy.ask(thinking=thinking(8000))

    [asked] = provider.asked
    assert 1024 <= asked.body["thinking"]["budget_tokens"] < asked.cap
    assert 0 < provider.bill <= Decimal("0.05")


@pytest.mark.parametrize("wire", [CHAT, ANTHROPIC], ids=["chat", "anthropic"])
def test_a_thinking_budget_is_fitted_below_the_cap(wire):
    fitted = [capped(wire, cap, thinking=thinking(8000))["thinking"] for cap in (8001, 8000, 1025, 1024)]

    assert fitted == [thinking(8000), thinking(4000), thinking(1024), {"type": "disabled"}]
    assert wire.cost_params(body(thinking=thinking(8000))).least_output == 1025
    assert capped(wire, 100) == {"max_tokens": 100}


@pytest.mark.parametrize(("given", "choices"), [("5", 5), (5.0, 5), (4.5, 5), ("1", 1), (None, 1), (10**13, 10**9)])
def test_choices_count_however_the_number_is_written(given, choices):
    config = {"candidateCount": None, "candidate_count": given}

    assert CHAT.cost_params(body(n=given)).choices == choices
    assert GEMINI.cost_params(body(generationConfig=config)).choices == choices
    assert bool(CHAT.unenforceable(body(n=given, tools=[{}]))) == (choices > 1)


def test_the_higher_of_two_caps_is_the_bound_and_the_lower_is_not_raised():
    caps = {"max_completion_tokens": 10, "max_tokens": 9000}

    assert CHAT.cost_params(body(**caps)).cap == 9000
    assert capped(CHAT, 500, **caps) == {"max_completion_tokens": 10, "max_tokens": 500}


def test_a_cap_of_zero_is_no_bound():
    assert RESPONSES.cost_params(body(max_output_tokens=0)).cap is None


@pytest.mark.parametrize(
    ("wire", "data"),
    [
        (CHAT, b'{"n": [5]}'),
        (CHAT, b'{"n": "five"}'),
        (CHAT, b'{"n": 1e999}'),
        (CHAT, b'{"max_completion_tokens": 10, "max_tokens": "9000"}'),
        (GEMINI, b'{"generationConfig": {"maxOutputTokens": 9000, "max_output_tokens": 10}}'),
        (GEMINI, b'{"generationConfig": {"maxOutputTokens": 9000, "maxOutputTokens": 10}}'),
    ],
)
def test_a_bound_that_servers_could_read_in_several_ways_is_refused(wire, data):
    with pytest.raises(Fault, match="bad_request"):
        wire.cost_params(Body(data, "m"))


def test_usage_is_asked_for_unless_the_request_plainly_does():
    edits = CHAT.standing_edits(body(stream=True, stream_options={"include_usage": "false"}))

    assert json.loads(edits["stream_options"]) == {"include_usage": True}


def test_streamed_arguments_are_unenforceable_in_either_spelling():
    config = {"function_calling_config": {"stream_function_call_arguments": True}}

    assert "streamFunctionCallArguments" in GEMINI.unenforceable(body(tool_config=config))


def test_an_mcp_method_that_is_not_text_is_refused():
    with pytest.raises(Fault, match="`method` must be text"):
        mcp.read_messages(b'{"id": 1, "method": ["tools/call"], "params": {"name": "delete_db"}}')
