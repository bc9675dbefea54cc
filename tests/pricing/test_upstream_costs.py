"""A cost that the upstream reports is the bill, and a ceiling learns from it."""

import asyncio
import json
from dataclasses import replace

import pytest
from aiohttp import web

from tests.support import shapes
from tests.support.critic import PASS, play
from tests.support.provider import Turn, asks, call
from tests.support.proxy import eventually

# At the test model's price these tokens cost 0.0045.
CHAT = {"prompt_tokens": 1000, "completion_tokens": 100}
USAGE = {
    "chat": CHAT,
    "anthropic": {"input_tokens": 1000, "output_tokens": 100},
    "responses": {"input_tokens": 1000, "output_tokens": 100},
}
DEAR = Turn("Done.", usage=CHAT | {"cost": 0.45})


@pytest.mark.parametrize("style", [f"{name}{stream}" for name in USAGE for stream in ("", "-stream")])
async def test_a_ceiling_holds_although_the_price_is_far_too_low(start, provider, style):
    proxy = await start("limits: {cost: 1}")
    provider.play(Turn("Done.", usage=USAGE[style.removesuffix("-stream")] | {"cost": 0.45}))

    replies = [await proxy.ask(style, prompt=f"Task {number}") for number in range(3)]

    assert (len(provider.asked), replies[-1].headers["X-Runbrake-Outcome"]) == (2, "cost_limit")
    total = (await proxy.api("spend"))["total"]
    assert (total["cost"], total["estimated"]) == ("0.9", "0")


async def test_parallel_calls_each_hold_what_the_last_one_cost(start, provider):
    proxy = await start("limits: {cost: 1.5, output_tokens: 200}")
    provider.play(DEAR)
    await proxy.ask()
    release = asyncio.Event()

    async def slow(_):
        await release.wait()
        return DEAR

    provider.script = slow
    asking = asyncio.gather(*(proxy.ask(prompt=f"Part {number}") for number in range(6)))
    await eventually(lambda: provider.open == 2)
    release.set()
    await asking

    assert (len(provider.asked), (await proxy.trajectory())["cost"]) == (3, "1.35")


async def test_one_dear_call_is_forgotten_by_halves(start, provider):
    proxy = await start("limits: {cost: 2, output_tokens: 200}")
    provider.play(DEAR, Turn("Done.", usage=CHAT | {"cost": 0.001}))

    for number in range(4):
        await proxy.ask(prompt=f"Task {number}")

    events = (await proxy.trajectory())["events"]
    holds = [round(float(event["hold_cost"]), 1) for event in events if event["type"] == "step_admitted"]
    assert holds == [0, 0.4, 0.2, 0.1]


async def test_one_dear_call_stops_no_run_but_its_next_calls_take_turns(start, provider):
    proxy = await start("limits: {cost: 1, output_tokens: 200}")
    provider.play(Turn("Done.", usage=CHAT | {"cost": 0.6}), Turn("Done.", usage=CHAT | {"cost": 0.001}))

    replies = [await proxy.ask(prompt=f"Task {number}") for number in range(3)]

    assert [reply.status for reply in replies] == [200] * 3
    events = (await proxy.trajectory())["events"]
    holds = [event["hold_cost"] for event in events if event["type"] == "step_admitted"]
    assert holds[1] == "0.4"


async def test_what_counts_as_a_reported_cost(start, provider):
    proxy = await start()
    cases = [
        ({"cost": 0}, "0"),
        ({"cost": 0.0076509169000000005}, "0.007650917"),
        ({"cost": {"total_cost": 0.2}}, "0.2"),
        ({"cost": {"total_cost": 0.2, "currency": "CNY"}}, "0.0045"),
        ({"cost_in_usd_ticks": 37756000}, "0.0037756"),
        ({"cost": 0.3, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.3}}, "0.3"),
        ({"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.3}}, "0.31"),
        ({"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": None}}, "0.0145"),
        *(({"cost": nonsense}, "0.0045") for nonsense in (-1, 1e300, "NaN", "soon", True, None, [1])),
    ]

    for number, (fields, cost) in enumerate(cases):
        provider.play(Turn("Done.", usage=CHAT | fields))
        await proxy.ask(trajectory=f"run-{number}")
        assert (await proxy.trajectory(f"run-{number}"))["cost"] == cost, fields


@pytest.mark.parametrize("style", ["chat", "chat-stream"])
async def test_a_gateways_header_counts_unless_it_says_nothing(start, provider, style):
    proxy = await start()
    body = json.dumps(shapes.chat_whole(Turn("Done."), {}, CHAT)).encode()
    kind = "application/json"
    of_a_zero = "0"
    if style == "chat-stream":
        body, kind = b"".join(shapes.chat_stream(Turn("Done."), {"id": "1"}, CHAT)), "text/event-stream"
        of_a_zero = "0.0045"

    for number, (header, cost) in enumerate([("2.5e-1", "0.25"), ("0.0", of_a_zero), ("None", "0.0045")]):
        provider.play(web.Response(body=body, content_type=kind, headers={"X-LiteLLM-Response-Cost": header}))
        await proxy.ask(style, f"run-{number}")
        assert (await proxy.trajectory(f"run-{number}"))["cost"] == cost


@pytest.mark.parametrize("status", [200, 400])
async def test_an_error_that_a_gateway_bills_is_charged(start, provider, status):
    proxy = await start()
    error = {"error": {"message": "A guardrail has blocked the reply."}}
    provider.play(web.json_response(error, status=status, headers={"x-litellm-response-cost": "0.25"}))

    await proxy.ask()

    assert ((await proxy.settled())["cost"], (await proxy.api("spend"))["total"]["cost"]) == ("0.25", "0.25")


async def test_a_re_ask_and_a_critic_each_have_their_own_bill(start, provider):
    proxy = await start("{critique: {}, tools: {wipe: {calls: 0}}}")
    turns = [asks(call("wipe"), usage=CHAT | {"cost": 0.25}), Turn("Done.", usage=CHAT)]
    play(provider, turns, [replace(PASS, usage=CHAT | {"cost": 0.1})])

    await proxy.agent("chat-stream", tools={"wipe": lambda: "Gone."}).run()

    assert (await proxy.settled())["cost"] == "0.3545"


async def test_a_huge_cost_in_a_small_currency_still_fits_the_store(start, provider):
    proxy = await start(currency="IDR", usd_rate=16000)
    provider.play(Turn("Done.", usage=CHAT | {"cost": 900_000}))

    await proxy.ask()

    assert (await proxy.api("spend"))["total"]["cost"] == "1000000000"


@pytest.mark.parametrize(
    ("upstream", "sections", "cost", "unpriced"),
    [
        ({"reported_cost": False}, {}, "0.0045", None),
        ({"discount": "15%"}, {"currency": "GBP", "usd_rate": 0.8}, "0.36", None),
        ({}, {"currency": "GBP"}, "0.0045", ["reported_cost"]),
    ],
    ids=["ignored", "converted", "no-rate"],
)
async def test_a_reported_cost_is_in_usd(start, provider, settled, upstream, sections, cost, unpriced):
    proxy = await start(upstreams={"openai": {"kind": "openai", "url": provider.url, **upstream}}, **sections)
    provider.play(DEAR)

    await proxy.ask()

    event = await settled(proxy)
    assert (event["cost"], event.get("unpriced")) == (cost, unpriced)


async def test_a_stream_that_fails_after_its_bill_is_charged_that_bill(start, provider):
    proxy = await start()
    billed = shapes.chat_chunk({"content": "Hi"}) | {"usage": CHAT | {"cost": 0}}
    provider.play(Turn(edit_stream=lambda _: [shapes.event(billed), shapes.event({"error": {"message": "No."}})]))

    await proxy.ask("chat-stream")

    run = await proxy.settled()
    assert (run["cost"], run["tokens"]) == ("0", {"input": 1000, "output": 100, "cached": 0})


async def test_replay_keeps_a_reported_cost(start, provider, runbrake, tmp_path):
    proxy = await start()
    provider.play(DEAR)
    for number in range(3):
        await proxy.ask(prompt=f"Task {number}")
    (tmp_path / "run.jsonl").write_text(json.dumps(await proxy.api("trajectories/run-1/export")))

    replayed = runbrake("replay", "--json", "--config", start.write("limits: {cost: 0.9}"), "run.jsonl")

    assert json.loads(replayed.stdout)["outcome"] == "cost_limit"


async def test_a_hold_still_needs_a_price(start, provider, settled):
    provider.play(DEAR)
    limited, free = await start("limits: {cost: 1}"), await start()

    assert (await limited.ask(model="brand-new")).status == 400
    await free.ask(trajectory="run-2", model="brand-new")

    event = await settled(free, "run-2")
    assert (event["cost"], event.get("unpriced")) == ("0.45", None)
