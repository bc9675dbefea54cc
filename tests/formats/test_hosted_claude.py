"""Claude on the clouds, through each cloud's client in the anthropic SDK."""

import asyncio
from decimal import Decimal

import anthropic
import pytest
from aiohttp import web

from runbrake.config.load import load
from tests.support import critic, hosted
from tests.support.provider import INPUT_PRICE, OUTPUT_PRICE, PRICES, Turn, asks, call
from tests.support.proxy import request_body

VERTEX = f"/anthropic/v1/{hosted.LOCATION}/publishers/anthropic/models"
STYLES = hosted.STYLES
each_style = pytest.mark.parametrize("style", STYLES)
each_cloud = pytest.mark.parametrize("style", [style for style in STYLES if style.endswith("stream")])


def search(query):
    return asks(call("search_web", query=query), text="Looking.", thinking=f"Try {query}.")


def vertex_body(**fields):
    body = request_body("anthropic") | {"anthropic_version": "vertex-2023-10-16"}
    del body["model"]
    return body | fields


@each_style
async def test_a_tool_budget_holds_and_the_model_is_asked_again_with_its_signed_thinking(start, provider, style):
    proxy = await start("{tools: {search_web: {calls: 1}}, limits: {cost: 1}}")
    provider.play(search("a"), search("b"), Turn("Done.", thinking="Enough."), Turn("Bye."))
    agent = proxy.agent(style, trajectory=None)

    assert (await agent.run()).endswith("Done.")
    assert await agent.run(say="Thanks.") == "Bye."

    assert agent.ran == [("search_web", {"query": "a"})]
    assert (provider.asked[2].told, provider.asked[3].signatures) == (True, 3)
    provider.assert_history_only_grew()
    [run] = (await proxy.api("trajectories"))["trajectories"]
    assert (run["steps"], Decimal(run["cost"])) == (4, provider.bill)


@each_style
async def test_a_step_cap_stops_the_client_with_one_request(start, provider, style):
    provider.script = lambda asked: search(str(asked.turns))
    agent = (await start("limits: {steps: 2}")).agent(style)

    with pytest.raises(anthropic.APIStatusError, match="step_limit"):
        await agent.run()

    assert (len(provider.asked), len(agent.responses)) == (2, 3)


@each_cloud
async def test_a_stop_in_the_middle_of_a_stream_is_raised(start, provider, style):
    provider.play(search("a"))
    agent = (await start("{tools: {search_web: {calls: 0}}, limits: {steps: 1}}")).agent(style)

    with pytest.raises(anthropic.APIStatusError, match="step_limit"):
        await agent.run()

    assert (agent.ran, [response.status_code for response in agent.responses]) == ([], [200])


@each_cloud
async def test_a_ceiling_has_the_cloud_count_the_input_and_caps_the_output(start, provider, style):
    agent = (await start("limits: {cost: 0.50}")).agent(style, prompt="x" * 300_000, max_tokens=60_000)

    await agent.run()

    [counted], [asked] = provider.counted, provider.asked
    assert counted.tokens == asked.tokens
    assert Decimal("0.45") < asked.tokens * INPUT_PRICE + asked.cap * OUTPUT_PRICE <= Decimal("0.50")


@each_cloud
async def test_the_agents_own_count_is_free_and_is_of_the_history_that_the_model_sees(start, provider, style):
    proxy = await start("{tools: {search_web: {calls: 0}}, limits: {steps: 2}}")
    provider.play(asks(call("search_web")), Turn("I cannot."))
    agent = proxy.agent(style)
    await agent.run()
    agent.say("Why?")

    count = await agent.client.messages.count_tokens(model="test-model", messages=agent.messages)

    [counted] = provider.counted
    assert (count.input_tokens, counted.told) == (counted.tokens, True)
    assert (await proxy.trajectory())["steps"] == 2


@each_cloud
async def test_a_critic_is_asked_in_the_clouds_form(start, provider, style):
    proxy = await start("critique: {model: judge@2026}", prices=PRICES | {"judge*": PRICES["test-model"]})
    _, reviews = critic.play(provider, [Turn("Wrong."), Turn("Right.")], [critic.FAIL, critic.PASS])

    assert await proxy.agent(style).run() == "Right."

    assert [(review.model, review.streamed) for review in reviews] == [("judge@2026", False)] * 2
    assert Decimal((await proxy.trajectory())["cost"]) == provider.bill


@pytest.mark.parametrize(("kind", "version"), [("anthropic", "v1"), ("gemini", "v1beta1")])
async def test_a_critic_on_another_upstream_is_on_vertex_if_its_url_names_a_location(start, provider, kind, version):
    judge = {"kind": kind, "url": f"{provider.url}/{version}/{hosted.LOCATION}"}
    proxy = await start("critique: {upstream: judge, model: test-model}", upstreams={"judge": judge})
    _, reviews = critic.play(provider, [Turn("Right.")], [critic.PASS])

    reply = await proxy.ask()

    assert (reply.headers["X-Runbrake-Critique"], reviews[0].format) == ("pass", kind)


async def test_a_critic_on_vertex_with_no_location_gets_a_warning(start):
    judge = {"kind": "anthropic", "url": "https://aiplatform.googleapis.com", "auth": {"google": {}}}
    config = start.write("critique: {upstream: judge, model: test-model}", {"judge": judge})

    assert "/projects/P/locations/L" in str(load(config).warnings)


@each_style
async def test_a_pause_and_an_approval_wait_for_a_person(start, provider, quick_keep_alives, style):
    proxy = await start("{on_limit: pause, limits: {steps: 1}, rules: [{name: ask, tool: search_web, approve: true}]}")
    provider.play(search("a"), Turn("Done."))
    agent = proxy.agent(style)
    run = asyncio.create_task(agent.run())

    await proxy.pending()
    assert agent.ran == []
    await proxy.act("approve")
    [pending] = await proxy.pending()
    await proxy.act("grant", json={"steps": 1})

    assert (await run, pending["limit"], len(agent.ran), len(provider.asked)) == ("Done.", "steps", 1, 2)


@pytest.mark.parametrize("upstream", ["anthropic", "gemini"])
async def test_on_vertex_the_path_names_the_model_and_the_bytes_pass_as_they_came(start, provider, upstream):
    proxy = await start("{models: [claude-sonnet-4-5*], limits: {cost: 1}}")
    models = VERTEX.replace("anthropic", upstream, 1)

    allowed = await proxy.post(f"{models}/claude-sonnet-4-5@20250929:streamRawPredict", json=vertex_body(stream=True))
    other = await proxy.post(f"{models}/claude-opus-4-1:rawPredict", json=vertex_body(model="claude-sonnet-4-5"))

    [asked] = provider.asked
    assert (allowed.data, asked.body) == (asked.sent, vertex_body(stream=True))
    assert asked.request.raw_path.endswith("/claude-sonnet-4-5@20250929:streamRawPredict")
    assert Decimal((await proxy.trajectory())["cost"]) == provider.bill
    assert (other.status, b"model_not_allowed" in other.data) == (402, True)


async def test_gemini_on_vertex_is_asked_for_a_count_in_vertexs_form(start, provider):
    proxy = await start("limits: {cost: 0.50}")
    body = request_body("gemini", "x" * 300_000) | {"labels": {"team": "a"}}

    reply = await proxy.post(f"/gemini/{hosted.GEMINI_ON_VERTEX}/models/test-model:generateContent", json=body)

    assert (reply.status, len(provider.counted)) == (200, 1)


@pytest.mark.parametrize(("model", "status"), [("text-embedding-005", 200), ("imagen-4.0-generate-001", 400)])
async def test_on_vertex_predict_is_metered_only_for_an_embedding(start, partner, model, status):
    async def answer(_):
        return web.json_response({"predictions": [{"embeddings": {"values": [0.5], "statistics": {"token_count": 7}}}]})

    partner.answer = answer
    upstreams = {"gemini": {"kind": "gemini", "url": partner.url}}
    proxy = await start("limits: {cost: 1}", upstreams=upstreams, prices={"*": PRICES["test-model"]})

    path = f"/gemini/{hosted.GEMINI_ON_VERTEX}/models/{model}:predict"
    reply = await proxy.post(path, json={"instances": [{"content": "Hello"}]})

    runs = (await proxy.api("trajectories"))["trajectories"]
    assert (reply.status, sum(Decimal(run["cost"]) for run in runs)) == (
        status,
        len(partner.requests) * 7 * INPUT_PRICE,
    )
