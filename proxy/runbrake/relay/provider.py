"""Sorts a request to a model provider: a step, another metered call, free, or beyond metering."""

import asyncio
import re

from runbrake.config.policy import Policy
from runbrake.config.schema import route_fits
from runbrake.core import calls, limits
from runbrake.core.draft import Draft
from runbrake.core.events import Stopped
from runbrake.core.faults import Cause, Fault
from runbrake.relay import passthrough, problems, upstream
from runbrake.relay.meter import Meter
from runbrake.relay.model import ModelExchange
from runbrake.relay.visit import Visit
from runbrake.wire import history
from runbrake.wire.anthropic import ANTHROPIC
from runbrake.wire.base import Body, Format, Reply, Terms
from runbrake.wire.chat import CHAT
from runbrake.wire.chat_stream import read_usage
from runbrake.wire.conversation import Conversation
from runbrake.wire.documents import join_list, loads_object
from runbrake.wire.prompt import Prompt

_FREE_POSTS = re.compile(r".*/(moderations|responses/input_tokens|tokenize|detokenize|files|cancel|uploads(/.*)?)")
_OTHER_MODEL_CALLS = re.compile(
    r".*/(responses|responses/compact|completions|complete|api/chat|api/generate)"
    r"|.*(generatecontent|rawpredict|/invoke[^/]*|/converse[^/]*)"
)
_DEPLOYMENT = re.compile(r"/deployments/([^/]+)/")


def format_for(kind: str | None, path: str) -> Format:
    """The path decides before the kind, since many servers speak both formats."""
    if re.search(r"/v1/messages(/|$)", path):
        return ANTHROPIC
    return ANTHROPIC if kind == "anthropic" and not path.endswith("/chat/completions") else CHAT


async def relay(visit: Visit, wire: Format) -> None:
    path, method = visit.target.path, visit.request.method
    deployment = found[1] if (found := _DEPLOYMENT.search(visit.target.rest)) else ""
    if method in ("GET", "HEAD", "OPTIONS", "DELETE") or _FREE_POSTS.fullmatch(path):
        await passthrough.relay(visit)
    elif path.endswith("/messages" if wire is ANTHROPIC else "/chat/completions"):
        await ModelExchange(visit, wire, deployment).run()
    elif path.endswith("/messages/count_tokens"):
        await _count_tokens(visit, wire)
    elif path.endswith("/embeddings"):
        await _embed(visit, wire, deployment)
    else:
        await _unmetered(visit, wire)


async def _count_tokens(visit: Visit, wire: Format) -> None:
    """It is free, and counts the history that the model would see."""
    body = Body(visit.plain_body())
    conversation = Conversation(wire, body)
    messages = await visit.decide(lambda draft: history.restore(conversation, draft.state))
    await passthrough.relay(visit, body.changed({"messages": join_list(messages)}) if messages else None)


async def _embed(visit: Visit, wire: Format, default_model: str) -> None:
    body = Body(visit.plain_body(), default_model)
    visit.require_identity()
    meter = Meter(visit, wire, body, Terms(cap=0, is_step=False))
    try:
        stopped = await meter.open(lambda _draft, _policy: Prompt(body, []))
        if not stopped:
            async with asyncio.timeout(visit.time_left(meter.policy)), await meter.send() as response:
                data = await upstream.read_all(visit.target.name, response)
            meter.reply = Reply({}, read_usage(loads_object(data) or {}))
            visit.outlet.whole(response.status, visit.reply_headers(response, inflated=True), data)
    except TimeoutError:
        stopped = await visit.stop_for_time(meter.policy)
    finally:
        await meter.close()
    await _tell(visit, wire, stopped)


async def _unmetered(visit: Visit, wire: Format) -> None:
    target, method = visit.target, visit.request.method

    def admit(draft: Draft) -> Stopped | None:
        policy = visit.policy(draft.state)
        allowed = any(route_fits(route, method, target.path) for route in target.upstream.unmetered)
        if not allowed and (draft.levels or _would_evade(policy, target.path)):
            remedy = "Use Chat Completions or Messages, or list the route under this upstream's `unmetered`"
            problem = f"runbrake cannot meter {method} {target.path[:100]!a}, so a limit or a budget would not hold"
            raise Fault(Cause.UNENFORCEABLE, f"{problem}. {remedy}")
        stopped = draft.state.policy and limits.for_any_request(policy.limits, draft.state, draft.now)
        return limits.stop(draft, stopped) if stopped else None

    if stopped := await visit.decide(admit, visit.counters()):
        await _tell(visit, wire, stopped)
    else:
        await passthrough.relay(visit)


def _would_evade(policy: Policy, path: str) -> bool:
    if _OTHER_MODEL_CALLS.fullmatch(path):
        return (
            bool(policy.limits.model_fields_set - {"refusals"})
            or calls.guards_tools(policy)
            or policy.models is not None
        )
    return policy.limits.cost is not None


async def _tell(visit: Visit, wire: Format, stopped: Stopped | None) -> None:
    if stopped:
        await problems.tell_model_client(visit.outlet, wire, problems.of_stop(visit.trajectory, visit.state, stopped))
