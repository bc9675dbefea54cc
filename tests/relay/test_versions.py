"""One base URL suits the SDKs that add the API's version to it, and those that do not."""

import pytest

from runbrake.config.schema import Upstream
from runbrake.relay.upstream.versions import with_one
from tests.support.proxy import request_body


@pytest.mark.parametrize("root", ["", "/v1"])
async def test_messages_arrive_with_one_version_however_many_the_agent_sent(start, provider, root):
    proxy = await start(
        "limits: {steps: 3}", upstreams={"anthropic": {"kind": "anthropic", "url": provider.url + root}}
    )
    paths = ["/messages", "/v1/messages", "/v1/v1/messages?beta=true", "/messages"]

    replies = [await proxy.post(f"/anthropic{path}", json=request_body("anthropic")) for path in paths]

    assert [reply.status for reply in replies] == [200, 200, 200, 402]
    assert [asked.request.path for asked in provider.asked] == ["/v1/messages"] * 3


@pytest.mark.parametrize(
    ("kind", "root", "path", "sent"),
    [
        ("anthropic", "/anthropic", "/messages/count_tokens", "/v1/messages/count_tokens"),
        ("anthropic", "/api", "/messages", "/messages"),
        ("anthropic", "", "/api/hello", "/api/hello"),
        ("gemini", "", "/models/m:generateContent", "/v1beta/models/m:generateContent"),
        ("gemini", "", "/v1/models/m:generateContent", "/v1/models/m:generateContent"),
        ("http", "", "/messages", "/messages"),
    ],
)
def test_a_version_is_added_only_where_it_is_surely_missing(kind, root, path, sent):
    assert with_one(Upstream(kind=kind, url=f"https://example.com{root}"), path) == sent


@pytest.mark.parametrize(
    ("kind", "root", "path", "sent"),
    [
        ("openai", "", "/v1/responses", "/openai/v1/responses"),
        ("openai", "", "/openai/deployments/d/embeddings", "/openai/deployments/d/embeddings"),
        ("anthropic", "", "/messages", "/anthropic/v1/messages"),
        ("anthropic", "/anthropic", "/v1/messages", "/v1/messages"),
    ],
)
def test_on_azure_a_makers_own_client_gets_that_makers_root(kind, root, path, sent):
    assert with_one(Upstream(kind=kind, url=f"https://name.services.ai.azure.com{root}"), path) == sent
