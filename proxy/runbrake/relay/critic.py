"""Makes the request to a critic: its question, its route and its headers."""

import re
from collections.abc import Callable, Coroutine
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from msgspec import structs
from multidict import CIMultiDict, CIMultiDictProxy

from runbrake import log
from runbrake.config import urls
from runbrake.config.policy import Critique
from runbrake.config.schema import Upstream
from runbrake.core.events import CriticPart, Critiqued
from runbrake.core.transaction import Transaction
from runbrake.engine.agent_request import AgentRequest
from runbrake.engine.commands import AskCritic
from runbrake.engine.critic_request import CriticRequest
from runbrake.formats import model_paths, routes
from runbrake.formats.anthropic.vertex import CLAUDE_ON_VERTEX
from runbrake.formats.base import Format
from runbrake.formats.body import Body
from runbrake.formats.documents import dumps
from runbrake.history import critic_context, critic_prompt
from runbrake.relay.context import RequestContext
from runbrake.relay.upstream import versions
from runbrake.relay.upstream.target import Target, normal_path

_STREAMING = {
    ":streamGenerateContent": ":generateContent",
    ":streamRawPredict": ":rawPredict",
    "/converse-stream": "/converse",
    "/invoke-with-response-stream": "/invoke",
}
"""The ends of paths that ask for a stream, each with the one that asks for a whole reply."""
_VERSION = "anthropic_version"
"""The clouds take this in the body. Like the header that it stands for, the agent's own is known to be accepted."""
_ONLY_FOR_THE_AGENTS_REQUEST = ("idempotency-key", "x-codex-turn-state", "content-encoding")
_NOT_ASKED = "the critic was not asked, since too many reviews in shadow mode are open"


async def review_later(
    context: RequestContext, question: AskCritic, review: Callable[[], Coroutine[Any, Any, None]]
) -> None:
    """Start a review in shadow mode, or record that there was no room for it."""
    if context.services.try_later(review, context.upload.held + len(question.draft)):
        return
    log.warning("critique_skipped", trajectory=context.trajectory)
    # An enforced policy would have waited for its critic, so this says nothing of what it would have done.
    await context.record(lambda transaction: transaction.add(Critiqued("error", (_NOT_ASKED,))))


async def prepare(
    context: RequestContext, agent: AgentRequest, question: AskCritic
) -> tuple[RequestContext, CriticRequest]:
    """Return the critic's request, with a context that sends it in the agent's trajectory."""
    rule = question.policy.critique
    assert rule is not None
    model = rule.model or agent.model
    if rule.upstream in (None, context.target.name):
        wire = agent.wire
        path, headers = _beside_the_agent(context, rule, model)
        target = context.target
        version = agent.body.get(_VERSION)
    else:
        wire, target, path, headers = _at_another_upstream(context, rule, model)
        version = None
    headers.update({"Content-Type": "application/json", "Accept": "application/json"})

    # Only in a decision can hidden turns be read that are no longer in memory.
    material = await context.record(partial(_material, agent, question))
    instructions, text = critic_prompt.question(rule.bar, material, agent.prefill() + question.draft)
    document = wire.question(model, instructions, context.redact(text))
    if version and _VERSION in document:
        document[_VERSION] = version
    body = Body(dumps(document), model)

    target = structs.replace(target, rest=path, path=normal_path(path.partition("?")[0]))
    own = replace(context, target=target, headers_to_send=CIMultiDictProxy(headers), body=body.data)
    params = wire.with_headers(wire.cost_params(body), headers)
    return own, CriticRequest(wire, body, params, own.destination, own.prices(model, params), rule.timeout)


def _material(agent: AgentRequest, question: AskCritic, transaction: Transaction) -> list[CriticPart]:
    conversation = agent.conversation
    material = [CriticPart("instructions", text) for text in conversation.instructions()]
    material += critic_context.before(agent.sender.history_in(transaction.state), conversation.parent)
    return material + agent.for_a_critic(transaction.state, question.policy, question.withheld)


def _beside_the_agent(context: RequestContext, rule: Critique, model: str) -> tuple[str, CIMultiDict[str]]:
    """Return the agent's own path and headers, for a reply that is not streamed."""
    path, _, query = context.target.rest.partition("?")
    for streaming, whole in _STREAMING.items():
        path = re.sub(rf"(?i){streaming}/?\Z", whole, path)
    if rule.model:
        path = model_paths.with_model(path, model)
    query = "&".join(pair for pair in query.split("&") if not pair.startswith("alt="))
    if query:
        path += f"?{query}"
    headers = CIMultiDict(context.request.headers)
    for name in _ONLY_FOR_THE_AGENTS_REQUEST:
        headers.popall(name, None)
    return path, headers


def _at_another_upstream(
    context: RequestContext, rule: Critique, model: str
) -> tuple[Format, Target, str, CIMultiDict[str]]:
    """Nothing of the agent's request goes there, least of all its key."""
    assert rule.upstream is not None
    upstream = context.config.upstreams[rule.upstream]
    wire, path = _question_route(upstream)
    target = Target(rule.upstream, upstream, "", "", "")
    return wire, target, model_paths.with_model(path, model), CIMultiDict(wire.question_headers)


def _question_route(upstream: Upstream) -> tuple[Format, str]:
    """Return the format and the path in which to ask an upstream, going by its kind and its URL alone."""
    wire = routes.format_for(upstream.kind, "/")
    own_path = urlsplit(upstream.url).path
    # An OpenAI-compatible server whose URL has a path has its version in that.
    if upstream.kind == "openai" and own_path.strip("/"):
        return wire, wire.question_path.removeprefix("/v1")
    if upstream.kind == "anthropic" and urls.names_a_location(upstream.url):
        return CLAUDE_ON_VERTEX, CLAUDE_ON_VERTEX.question_path
    if upstream.kind == "gemini" and urls.names_a_location(upstream.url):
        return wire, "/publishers/google" + wire.question_path.removeprefix("/v1beta")
    return wire, versions.with_one(upstream, wire.question_path)
