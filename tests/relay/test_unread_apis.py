"""An API that runbrake cannot read is refused by name, with the way round, when a limit would depend on it."""

import pytest

from tests.support.hosted import LOCATION

UNREAD = {
    "/gemini/v1beta/interactions": ("Gemini's Interactions API", "`generateContent`"),
    f"/gemini/v1beta1/{LOCATION}/interactions": ("Gemini's Interactions API", "`generateContent`"),
    f"/gemini/v1/{LOCATION}/publishers/mistralai/models/large:rawPredict": ("`rawPredict`", "/endpoints/openapi"),
    "/openai/v2/chat": ("Cohere's own API", "/compatibility/v1"),
    "/openai/api/chat": ("Ollama's own API", "Chat Completions"),
}


@pytest.mark.parametrize("policy", ["limits: {steps: 5}", "tools: {delete_db: {calls: 0}}"])
async def test_under_a_limit_the_error_names_the_api_and_the_way_round(start, provider, policy):
    proxy = await start(policy)

    for path, words in UNREAD.items():
        reply = await proxy.post(path, json={"model": "test-model"})
        message = (await reply.json())["error"]["message"]
        assert (reply.status, [word for word in ("unenforceable", *words) if word not in message]) == (400, [])

    assert provider.other == []


@pytest.mark.parametrize("policy", ["", "{mode: shadow, limits: {steps: 5}}"])
async def test_with_no_limit_in_force_they_pass(start, provider, policy):
    proxy = await start(policy)

    assert {(await proxy.post(path, json={})).status for path in UNREAD} == {200}


async def test_a_websocket_never_passes(start, provider):
    proxy = await start()
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
    names = {
        "/openai/v1/responses": b"Responses over a WebSocket. Send each request as a POST",
        "/openai/v1/realtime?model=m": b"the Realtime API",
        "/gemini/ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent": b"Gemini's Live API",
    }

    for path, name in names.items():
        reply = await proxy.post(path, method="GET", headers=upgrade)
        assert (reply.status, name in reply.data) == (426, True)

    assert provider.other == []


async def test_a_request_with_no_path_is_told_what_google_genai_needs(start, provider):
    gateway = {"gateway": {"kind": "gemini", "url": f"{provider.url}/our-model"}}
    proxy = await start("limits: {steps: 5}", upstreams=gateway)

    for name, code in (("gemini", b"bad_request"), ("gateway", b"unenforceable")):
        reply = await proxy.post(f"/{name}", json={"contents": []})
        assert (reply.status, code in reply.data, b"/aiplatform.googleapis.com" in reply.data) == (400, True, True)

    assert provider.other == []


async def test_a_check_by_a_bedrock_guardrail_is_no_step(start):
    proxy = await start("limits: {steps: 5}")

    assert (await proxy.post("/bedrock/guardrail-checks/invoke", json={})).status == 200
