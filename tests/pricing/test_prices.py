"""What a call is charged, to the last digit."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import genai_prices
import pytest
from aiohttp import web

from tests.support import shapes
from tests.support.provider import Turn
from tests.support.proxy import eventually

SONNET = {"input": 3, "cache_write": 3.75, "cache_read": 0.30, "output": 15}


async def charged(proxy, provider, style, usage, **fields):
    provider.play(Turn("Done.", usage=usage))
    assert (await proxy.ask(style, **fields)).status == 200
    return await proxy.trajectory()


def listed(model, context=None, **usage):
    return genai_prices.calc_price(
        genai_prices.Usage(**usage), model, genai_request_timestamp=datetime.now(UTC), price_context=context
    ).total_price


@pytest.mark.parametrize("style", ["anthropic", "anthropic-stream"])
@pytest.mark.parametrize("model", ["test-model", "claude-sonnet-4-5"])
async def test_a_cache_write(start, provider, style, model):
    usage = {"input_tokens": 3, "cache_creation_input_tokens": 12_304, "output_tokens": 550}

    run = await charged(await start(prices={"test-*": SONNET}), provider, style, usage, model=model)

    assert (run["cost"], run["tokens"]) == ("0.054399", {"input": 12_307, "output": 550, "cached": 0})


@pytest.mark.parametrize("style", ["chat", "chat-stream"])
@pytest.mark.parametrize("model", ["test-model", "gpt-5"])
async def test_a_cache_read(start, provider, style, model):
    proxy = await start(prices={"test-model": {"input": 1.25, "cache_read": 0.125, "output": 10}})
    usage = {
        "prompt_tokens": 1_239_328,
        "completion_tokens": 12_909,
        "prompt_tokens_details": {"cached_tokens": 1_188_096},
    }

    assert (await charged(proxy, provider, style, usage, model=model))["cost"] == "0.341642"


async def test_streamed_counts_are_the_last_value_of_each_field_and_no_sum(start, provider):
    usage = {"input_tokens": 9, "cache_read_input_tokens": 1, "output_tokens": 16}

    assert (await charged(await start(), provider, "anthropic-stream", usage))["tokens"] == {
        "input": 10,
        "output": 16,
        "cached": 1,
    }


async def test_usage_may_sit_in_any_chunk(start, provider):
    proxy = await start()
    early = shapes.event(shapes.chat_chunk({"content": "Hi"}) | {"usage": {"prompt_tokens": 7, "completion_tokens": 2}})
    provider.play(Turn("Done.", edit_stream=lambda events: [events[0], early, *events[1:-2], events[-1]]))

    assert early in (await proxy.ask("chat-stream")).data
    assert (await proxy.trajectory())["tokens"] == {"input": 7, "output": 2, "cached": 0}


async def test_a_reply_with_no_usage_is_charged_a_marked_estimate(start, provider):
    proxy = await start()
    provider.play(Turn("Some words. " * 50, edit_stream=lambda events: [*events[:-2], events[-1]]))

    await proxy.ask("chat-stream")

    total = (await proxy.api("spend"))["total"]
    assert total["cost"] == total["estimated"] != "0"
    assert 150 <= total["tokens"]["output"] <= 300
    assert await proxy.metric("runbrake_estimated_calls_total", why="no_usage") == 1


@pytest.mark.parametrize(
    ("style", "model", "usage", "as_listed"),
    [
        (
            "anthropic",
            "claude-sonnet-4-5-20250929",
            {"input_tokens": 200_001, "output_tokens": 10},
            {"input_tokens": 200_001, "output_tokens": 10},
        ),
        (
            "anthropic",
            "claude-sonnet-4-5",
            {"input_tokens": 200_000, "output_tokens": 10},
            {"input_tokens": 200_000, "output_tokens": 10},
        ),
        (
            "anthropic-stream",
            "claude-opus-4-6",
            {
                "input_tokens": 5,
                "cache_creation_input_tokens": 900,
                "cache_creation": {"ephemeral_1h_input_tokens": 700},
                "output_tokens": 9,
                "server_tool_use": {"web_search_requests": 2},
            },
            {
                "input_tokens": 905,
                "cache_write_tokens": 900,
                "cache_write_1h_tokens": 700,
                "output_tokens": 9,
                "web_searches": 2,
            },
        ),
        (
            "chat",
            "gpt-5.5",
            {
                "prompt_tokens": 300_000,
                "completion_tokens": 900,
                "completion_tokens_details": {"reasoning_tokens": 800},
            },
            {"input_tokens": 300_000, "output_tokens": 900},
        ),
        (
            "chat",
            "gpt-audio",
            {
                "prompt_tokens": 100,
                "completion_tokens": 90,
                "prompt_tokens_details": {"audio_tokens": 60},
                "completion_tokens_details": {"audio_tokens": 70},
            },
            {"input_tokens": 100, "output_tokens": 90, "input_audio_tokens": 60, "output_audio_tokens": 70},
        ),
        (
            "chat",
            "gpt-5",
            {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 5120},
            {"input_tokens": 100, "output_tokens": 5020},
        ),
    ],
    ids=[
        "long-context",
        "just-below-it",
        "hour-cache-and-searches",
        "reasoning",
        "audio",
        "reasoning-only-in-the-total",
    ],
)
async def test_the_built_in_prices_agree_with_their_source(start, provider, style, model, usage, as_listed):
    run = await charged(await start(), provider, style, usage, model=model)

    assert Decimal(run["cost"]) == listed(model, **as_listed)


@pytest.mark.parametrize("served", ["priority", "flex", "default"])
async def test_the_service_tier_that_served_the_call_is_charged(start, provider, served):
    proxy, usage = await start(), {"prompt_tokens": 1000, "completion_tokens": 100}
    provider.play(web.json_response(shapes.chat_whole(Turn("Done."), {"service_tier": served}, usage)))

    await proxy.ask(model="gpt-5", service_tier="priority")

    expected = listed("gpt-5", {"service_tier": served}, input_tokens=1000, output_tokens=100)
    assert Decimal((await proxy.trajectory())["cost"]) == expected


async def test_compaction_and_an_advisor_are_charged_beside_the_totals(start, provider):
    proxy = await start(prices={"test-model": SONNET, "dear": {"input": 100, "output": 100}})
    own = {"input_tokens": 1000, "output_tokens": 0}
    iterations = [
        own | {"type": "compaction"},
        own | {"type": "advisor_message", "model": "dear"},
        own | {"type": "message"},
    ]

    run = await charged(proxy, provider, "anthropic", own | {"iterations": iterations})

    assert (run["cost"], run["tokens"]["input"]) == ("0.106", 3000)


async def test_an_embedding(start):
    proxy = await start("limits: {cost: 1}")

    await proxy.agent("chat").client.embeddings.create(model="text-embedding-3-small", input="x" * 4000)

    assert (await proxy.trajectory())["cost"] == "0.00002"


async def test_the_configs_price_wins_then_the_list_then_the_fallback(start, provider):
    upstreams = {"openai": {"kind": "openai", "url": provider.url, "models": {"my-deployment": "gpt-5"}}}
    sections = {"prices": {"gpt-4*": {"input": 7, "output": 0}}, "unknown_model_price": {"input": 9, "output": 0}}
    proxy = await start("limits: {cost: 100}", upstreams=upstreams, currency="GBP", usd_rate=0.79, **sections)
    provider.play(Turn("Done.", usage={"prompt_tokens": 100_000, "completion_tokens": 0}))
    costs = {"gpt-4o": "0.7", "gpt-5": "0.09875", "my-deployment": "0.09875", "brand-new": "0.9"}

    for model in costs:
        await proxy.ask("chat", model, model=model)

    assert {model: (await proxy.trajectory(model))["cost"] for model in costs} == costs


async def test_dollar_prices_are_never_taken_for_another_currency(start, provider):
    reply = await (await start("limits: {cost: 1}", currency="GBP")).ask(model="gpt-5")

    assert (reply.status, provider.asked) == (400, [])
    assert b"usd_rate" in reply.data


async def test_a_policy_allows_only_its_models(start, provider, style):
    proxy = await start("models: ['test-*']")

    refused = await proxy.ask(style, model="gpt-5")

    assert (refused.headers["x-should-retry"], json.loads(refused.data)["runbrake"]["error"]) == (
        "false",
        "model_not_allowed",
    )
    assert provider.asked == []
    assert (await proxy.ask(style)).status == 200


async def test_the_price_list_is_loaded_only_when_needed(start):
    proxy = await start.process(environment={"PYTHONPROFILEIMPORTTIME": "1"})

    await proxy.ask()
    await eventually(lambda: proxy.logged("trajectory_ended"))  # so every import of that request has been read
    assert not any("genai_prices" in line or "redis" in line for line in proxy.lines)

    await proxy.ask(model="gpt-5")
    assert await eventually(lambda: any("genai_prices.data\n" in line for line in proxy.lines))
    assert not any("httpx" in line or "price_file" in line for line in proxy.lines)


async def test_an_azure_deployment_is_priced_by_its_path(start, provider):
    azure = {"azure": {"kind": "openai", "url": provider.url, "models": {"prod": "test-model"}}}
    proxy = await start("limits: {cost: 1}", upstreams=azure)

    for stale in ({}, {"model": "gpt-3.5-turbo"}):
        body = {"messages": [{"role": "user", "content": "Hi"}], **stale}
        await proxy.post("/azure/openai/deployments/prod/chat/completions?api-version=2025-01-01", json=body)

    assert (len(provider.asked), Decimal((await proxy.trajectory())["cost"])) == (2, provider.bill)
