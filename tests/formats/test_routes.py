"""A path is classed by its whole route, whatever a deployment or a model in it is called."""

import pytest

from runbrake.formats.anthropic.format import ANTHROPIC
from runbrake.formats.bedrock.format import CONVERSE
from runbrake.formats.chat.format import CHAT
from runbrake.formats.gemini.format import GEMINI
from runbrake.formats.responses.format import RESPONSES
from runbrake.formats.routes import Kind, Route, classify, format_for
from tests.support.proxy import request_body

NAMES = [
    *("gpt-5", "conversations", "uploads", "files", "cancel", "responses", "chat", "messages", "deployments"),
    *("a/conversations", "uploads/a", "conversations/a/items", "v1/messages", "a/responses/b", "invoke-2"),
]


@pytest.mark.parametrize(
    ("upstream", "path", "route"),
    [
        ("openai", "/openai/deployments/{}/chat/completions", Route(Kind.STEP, CHAT)),
        ("openai", "/openai/deployments/{}/responses", Route(Kind.STEP, RESPONSES)),
        ("openai", "/openai/deployments/{}/embeddings", Route(Kind.EMBEDDING, CHAT)),
        ("openai", "/openai/deployments/{}/completions", Route(Kind.UNREADABLE_STEP, CHAT)),
        ("openai", "/openai/deployments/{}/complete", Route(Kind.UNREADABLE_STEP, CHAT)),
        ("openai", "/openai/deployments/{}/images/generations", Route(Kind.UNMETERED, CHAT)),
        ("openai", "/openai/deployments/{}/rerank", Route(Kind.UNMETERED, CHAT)),
        ("openai", "/openai/deployments/{}/moderations", Route(Kind.FREE, CHAT)),
        ("openai", "/serving-endpoints/{}/invocations", Route(Kind.UNMETERED, CHAT)),
        ("openai", "/model/{}/converse", Route(Kind.STEP, CONVERSE)),
        ("anthropic", "/deployments/{}/v1/messages", Route(Kind.STEP, ANTHROPIC)),
        ("gemini", "/v1beta/models/{}:generatecontent", Route(Kind.STEP, GEMINI)),
        ("openai", "/v1beta/models/{}:streamgeneratecontent", Route(Kind.STEP, GEMINI, streams=True)),
        ("gemini", "/v1beta/models/{}:embedcontent", Route(Kind.EMBEDDING, GEMINI)),
        ("gemini", "/v1beta/models/{}:predict", Route(Kind.UNMETERED, GEMINI)),
        ("gemini", "/v1beta/models/{}:counttokens", Route(Kind.FREE, GEMINI)),
    ],
)
def test_no_name_changes_a_route(upstream, path, route):
    assert {name: classify(upstream, "POST", path.format(name)) for name in NAMES} == dict.fromkeys(NAMES, route)


@pytest.mark.parametrize("name", ["files", "uploads", "owner/cancel", "conversations/small"])
def test_a_path_that_ends_in_a_models_name_is_not_free(name):
    assert classify("openai", "POST", f"/models/{name}").kind is Kind.UNMETERED


def test_what_costs_nothing_is_free():
    paths = [
        *("/v1/moderations", "/tokenize", "/detokenize", "/api/show", "/v1/files", "/upload/v1beta/files"),
        *("/v1/vector_stores/v/files", "/v1/batches/b/cancel", "/v1/responses/r/cancel"),
        *("/v1/uploads", "/v1/uploads/u/parts", "/v1/uploads/u/complete", "/v1/uploads/u/cancel"),
        *("/v1/conversations", "/openai/v1/conversations/c", "/v1/conversations/c/items"),
    ]

    assert [path for path in paths if classify("openai", "POST", path).kind is not Kind.FREE] == []
    assert classify("openai", "GET", "/v1/responses") == Route(Kind.FREE, RESPONSES)


def test_messages_without_a_version_are_steps_only_on_an_anthropic_upstream():
    assert classify("anthropic", "POST", "/messages") == Route(Kind.STEP, ANTHROPIC)
    assert classify("openai", "POST", "/v1/threads/t/messages") == Route(Kind.UNMETERED, CHAT)


def test_an_error_takes_the_format_of_the_api_that_was_asked():
    assert format_for("openai", "/openai/v1/Messages/batches") is ANTHROPIC
    assert format_for("gemini", "/gemini/v1beta/openai/chat/completions/") is CHAT
    assert format_for(None, "/typo") is CHAT


async def test_a_deployment_called_conversations_is_held_to_the_step_limit(start, provider):
    proxy = await start("limits: {steps: 1}")
    path = "/openai/openai/deployments/conversations/chat/completions"

    replies = [await proxy.post(path, json=request_body("chat")) for _ in range(3)]

    assert [reply.status for reply in replies] == [200, 400, 400]
    assert [reply.headers["X-Runbrake-Outcome"] for reply in replies[1:]] == ["step_limit"] * 2
    assert len(provider.asked) == 1
