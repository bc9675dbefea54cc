"""A critic's call. It is held and charged like any other, and is no step."""

import asyncio
import re
from dataclasses import replace
from urllib.parse import quote, urlsplit

from msgspec import structs
from multidict import CIMultiDict, CIMultiDictProxy

from runbrake.config.policy import Critique, Policy
from runbrake.core.critique import Review
from runbrake.core.events import Exhibit
from runbrake.core.faults import Cause, Fault
from runbrake.engine.dialogue import Dialogue
from runbrake.formats.anthropic.format import ANTHROPIC
from runbrake.formats.base import Format
from runbrake.formats.body import Body
from runbrake.formats.chat.format import CHAT
from runbrake.formats.documents import dumps, loads_object
from runbrake.formats.gemini.format import GEMINI
from runbrake.history import critic_context, critic_prompt
from runbrake.history.prompt import Prompt
from runbrake.relay.context import RequestContext
from runbrake.relay.meter import Meter
from runbrake.relay.target import Target, normal_path
from runbrake.relay.upstream import client as upstream

_BY_KIND: dict[str, tuple[Format, str, str]] = {
    "openai": (CHAT, "/v1", "/chat/completions"),
    "anthropic": (ANTHROPIC, "/v1", "/messages"),
    "gemini": (GEMINI, "/v1beta", "/models/MODEL:generateContent"),
}
_MODEL_IN_PATH = re.compile(r"(/(?:deployments|models)/)[^/:]+")
_OF_THE_AGENTS_REQUEST = ("idempotency-key", "x-codex-turn-state")


async def review(context: RequestContext, policy: Policy, dialogue: Dialogue, draft: str) -> Review:
    rule, conversation = policy.critique, dialogue.conversation
    assert rule is not None
    given = [Exhibit("instructions", text) for text in conversation.instructions()]
    given += critic_context.before(context.state, conversation.parent) + dialogue.exhibits(context.state, policy)
    model = rule.model or conversation.body.model
    own, wire = _route(context, dialogue.wire, rule, model)
    brief, material = critic_prompt.question(rule.bar, given, dialogue.prefill + draft)
    body = Body(dumps(wire.question(model, brief, context.redact(material))), model)
    meter = Meter(own, wire, body, wire.cost_params(body)._replace(is_step=False), purpose="critic")
    own.body = body.data
    try:
        if not (stopped := await meter.open(lambda _draft, _policy: Prompt(body, wire.messages(body), {}))):
            found = await _ask(own, wire, meter, rule.timeout)
            if not (stopped := await meter.settle_with(lambda _draft, cut: cut)):
                return found._replace(reasons=tuple(own.redact(reason) for reason in found.reasons))
        stopped = structs.replace(stopped, reason=f"its answer could not be checked, since {stopped.reason}")
        return Review("error", (stopped.reason,), barred_by=stopped)
    except Fault as fault:
        if fault.cause in (Cause.STORE_FAILED, Cause.BUDGET_HELD):  # these pass, so the agent is told to try again
            raise
        return Review("error", (f"the critic failed: {fault.problem}",))
    finally:
        await meter.close()


async def _ask(context: RequestContext, wire: Format, meter: Meter, seconds: float) -> Review:
    try:
        async with asyncio.timeout(seconds), await meter.send() as response:
            data = await upstream.read_all(context.target.name, response)
    except TimeoutError:
        return Review("error", (f"the critic did not answer within {seconds:g} s",))
    except upstream.Refused as refused:
        response = refused.response
    if response.status >= 300:
        return Review("error", (f"the critic's upstream {context.target.name!r} answered {response.status}",))
    meter.reply = wire.read_reply(loads_object(data) or {})
    return critic_prompt.read(wire.text(meter.reply.turn) if meter.reply and not meter.reply.cut else "")


def _route(context: RequestContext, wire: Format, rule: Critique, model: str) -> tuple[RequestContext, Format]:
    """The agent's own route and headers or, to another upstream, nothing of the agent's."""
    target, headers = context.target, CIMultiDict(context.request.headers)
    if rule.upstream in (None, target.name):
        path, _, query = target.rest.partition("?")
        query = "&".join(pair for pair in query.split("&") if not pair.startswith("alt="))
        path = re.sub("(?i):streamGenerateContent", ":generateContent", path)
        for name in (*_OF_THE_AGENTS_REQUEST, "Content-Encoding"):
            headers.popall(name, None)
    else:
        assert rule.upstream is not None
        other = context.config.upstreams[rule.upstream]
        wire, version, path = _BY_KIND[other.kind]
        has_version = other.kind == "openai" and urlsplit(other.url).path.strip("/")
        target, path, query = Target(rule.upstream, other, "", "", ""), path if has_version else version + path, ""
        headers = CIMultiDict({"anthropic-version": "2023-06-01"} if wire is ANTHROPIC else {})
    if rule.model or target is not context.target:
        path = _MODEL_IN_PATH.sub(lambda found: found[1] + quote(model, safe=""), path, count=1)
    headers.update({"Content-Type": "application/json", "Accept": "application/json"})
    target = replace(target, rest=f"{path}?{query}" if query else path, path=normal_path(path))
    return replace(context, target=target, own_request=CIMultiDictProxy(headers)), wire
