"""`auth` with each cloud's real library. These are in this suite for its namespace, which has only loopback."""

import asyncio
import gzip
import json
from urllib.parse import quote

import pytest
from aiohttp import web
from yarl import URL

from tests.support.clouds import AUTH, POD_TOKEN
from tests.support.critic import PASS
from tests.support.provider import Turn, asks, call
from tests.support.proxy import request_body

pytestmark = pytest.mark.frameworks

STAND_INS = dict.fromkeys(
    (
        *("Authorization", "x-api-key", "api-key", "x-goog-api-key", "x-goog-user-project"),
        *("X-Amz-Date", "X-Amz-Security-Token", "X-Amz-Content-Sha256", "X-HTTP-Method-Override"),
    ),
    "stand-in",
)


def upstream(clouds, cloud, kind="openai"):
    return {"kind": kind, "url": clouds.url, "auth": AUTH[cloud]}


def assert_no_secret_in(clouds, text):
    # A part of a token is enough to show that it has been let out.
    parts = [secret[start : start + 16] for secret in clouds.secrets for start in range(0, len(secret) - 15, 8)]
    assert [part for part in parts if part in text] == []


@pytest.mark.parametrize(
    ("cloud", "identity"),
    [("aws", "aws"), ("aws", "pod_identity"), ("aws", "aws_keys"), ("google", "google"), ("azure", "azure")],
)
async def test_every_request_carries_the_sidecars_identity_alone_and_the_agent_never_sees_it(
    start, provider, clouds, cloud, identity
):
    policy = "{tools: {delete_db: {calls: 0}}, critique: {bar: Be right., upstream: anthropic, model: test-model}}"
    upstreams = {kind: upstream(clouds, cloud, kind) for kind in ("openai", "anthropic")}
    proxy = await start.process(policy, environment=clouds.environment(identity), upstreams=upstreams)
    provider.play(asks(call("delete_db")), Turn("I cannot."), PASS)

    asked = await proxy.post("/openai/v1/chat/completions?key=stand-in", headers=STAND_INS, json=request_body("chat"))
    counted = await proxy.post("/anthropic/v1/messages/count_tokens", headers=STAND_INS, json=request_body("chat"))
    listed = await proxy.post("/openai/v1/models", headers=STAND_INS, method="GET")

    assert [reply.status for reply in (asked, counted, listed)] == [200] * 3
    # The first three are the step, its re-ask and the critic's call.
    paths = ["/v1/chat/completions"] * 2 + ["/v1/messages", "/v1/messages/count_tokens", "/v1/models"]
    assert [request.path for request in clouds.passed] == paths
    assert not any("stand-in" in f"{request.headers}{request.url}" for request in clouds.passed)

    def quote_the_request(asked):
        sent = dict(asked.request.headers)
        spellings = [json.dumps(sent).replace("/", "\\/").replace("=", "\\u003d"), quote(str(sent), safe="")]
        return web.Response(status=400, text=" ".join(spellings), headers={"X-Seen": str(sent)})

    provider.script = quote_the_request
    quoted = await proxy.ask(trajectory="run-2")

    assert (quoted.status, b"[redacted]" in quoted.data) == (400, True)
    assert_no_secret_in(clouds, f"{quoted.data}{quoted.headers}{proxy.lines}{await proxy.trajectory('run-2')}")
    # Nothing is fetched twice. Azure's two upstreams have a scope each.
    assert len(clouds.keys) + len(clouds.tokens) == (len(set(clouds.scopes)) or 1)
    if cloud == "google":
        assert clouds.passed[0].headers["x-goog-user-project"] == "the-sidecars-project"


async def test_a_signature_holds_for_any_path_query_header_and_body(start, provider, clouds):
    proxy = await start.process(environment=clouds.environment("aws"), upstreams={"aws": upstream(clouds, "aws")})
    arn = "arn:aws:bedrock:eu-west-2:123456789012:application-inference-profile/a1"
    twice = [("X-Amz-Meta", "a   b"), ("X-Amz-Meta", "c"), ("X-Amzn-Trace-Id", "Root=1")]
    cases = [
        (f"/model/{quote(arn, safe='')}/other", {}, b"{}"),
        ("/model/maker.model-v1:0/other?b=x%20y&a=1:2&c", twice, b""),
        ("/v1/files", {"Content-Encoding": "gzip"}, gzip.compress(b"{}")),
        ("/v1/files", {"Content-Type": "text/plain"}, b"x" * 2**20),
    ]

    for path, headers, body in cases:
        async with proxy.http.post(URL(f"{proxy.url}/aws{path}", encoded=True), headers=headers, data=body) as reply:
            assert reply.status == 200, await reply.text()

    assert [request.raw_path for request in provider.other] == [path for path, *_ in cases]


@pytest.mark.parametrize(("cloud", "code"), [("aws", "AccessDenied"), ("google", "invalid_grant"), ("azure", "AADSTS")])
async def test_a_refused_identity_is_a_retryable_error_that_costs_nothing(start, provider, clouds, cloud, code):
    clouds.is_refusing = True
    upstreams = {"openai": upstream(clouds, cloud)}
    proxy = await start.process("limits: {steps: 1}", environment=clouds.environment(cloud), upstreams=upstreams)

    refused = await proxy.ask()

    assert (refused.status, refused.headers["x-should-retry"]) == (503, "true")
    assert f"no {cloud} credential: the token service answered {code}" in refused.data.decode()
    run = await proxy.settled()
    assert (run["steps"], float(run["cost"]), provider.asked) == (0, 0, [])
    assert len(proxy.logged("credential_failed")) == 1
    assert POD_TOKEN not in f"{refused.data}{proxy.lines}"

    clouds.is_refusing = False
    assert (await proxy.ask()).status == 200


async def test_no_identity_at_all_is_explained(start, clouds):
    upstreams = {cloud: upstream(clouds, cloud) for cloud in AUTH}
    proxy = await start.process(environment=clouds.environment(), upstreams=upstreams)

    asking = [proxy.post(f"/{cloud}/v1/chat/completions", json=request_body("chat")) for cloud in AUTH]

    for reply in await asyncio.gather(*asking):
        assert (reply.status, b"found no identity" in reply.data) == (503, True), reply.data


async def test_azures_scope_is_that_of_the_resource_unless_one_is_given(start, clouds):
    given = "https://cognitiveservices.azure.us/.default"
    upstreams = {kind: upstream(clouds, "azure", kind) for kind in ("openai", "anthropic")}
    upstreams["gemini"] = upstream(clouds, "azure", "gemini") | {"auth": {"azure": {"scope": given}}}
    proxy = await start.process(environment=clouds.environment("azure"), upstreams=upstreams)

    for style in ("chat", "anthropic", "gemini"):
        await proxy.ask(style)

    sent = [request.headers["Authorization"].removeprefix("Bearer ") for request in clouds.passed]
    assert [clouds.scopes[clouds.tokens.index(token)] for token in sent] == [
        "https://cognitiveservices.azure.com/.default",
        "https://ai.azure.com/.default",
        given,
    ]
