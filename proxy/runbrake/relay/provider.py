"""Sorts a request to a model provider: a step, another metered call, free, or beyond metering."""

import re
from functools import partial
from urllib.parse import unquote

from runbrake.config.policy import Policy, by_name
from runbrake.config.schema import route_fits
from runbrake.core import stops
from runbrake.core.accounting import ceilings
from runbrake.core.events import Stopped
from runbrake.core.faults import Cause, Fault
from runbrake.core.rules import duration, registry, shadow
from runbrake.core.transaction import Transaction
from runbrake.formats import routes
from runbrake.formats.base import CostParams, Format
from runbrake.formats.body import Body
from runbrake.formats.chat.stream import read_usage
from runbrake.formats.documents import loads_object
from runbrake.formats.reply import Reply
from runbrake.formats.responses.format import RESPONSES
from runbrake.formats.routes import Kind, Route
from runbrake.history import edits
from runbrake.history.conversation import Conversation
from runbrake.history.prompt import Prompt
from runbrake.relay import passthrough, problems
from runbrake.relay.context import RequestContext
from runbrake.relay.identity import inference
from runbrake.relay.meter import Meter
from runbrake.relay.model import ModelExchange
from runbrake.relay.upstream import client as upstream

COMPACTION_TOKENS = 20_000
"""What a compaction is taken to write at most. Its request takes no cap."""
_MODEL_IN_PATH = re.compile(r"/(?:deployments|models|tunedModels)/([^/:]+)[/:]")


async def relay(context: RequestContext, route: Route) -> None:
    path, method = context.target.path, context.request.method
    model = found[1] if (found := _MODEL_IN_PATH.search(unquote(context.target.raw_path))) else ""
    # Azure routes by the path, whatever the body says.
    read = partial(Body, default_model=model, overrides=bool(model and by_name(context.target.upstream.models, model)))
    wire, streams = route.format, route.streams
    if route.kind is Kind.FREE:
        await passthrough.relay(context)
    elif streams and context.request.query.get("alt") != "sse":
        await _unmetered(context, wire, "a stream without `alt=sse`")
    elif route.kind is Kind.STEP:
        body = read(context.plain_body(), stream=streams)
        if wire is RESPONSES and body.get("background"):
            await _unmetered(context, wire, "a request with `background`, whose reply it never sees")
        else:
            await ModelExchange(context, wire, body, wire.cost_params(body)).run()
    elif route.kind is Kind.COMPACTION:
        cost_params = CostParams(COMPACTION_TOKENS, COMPACTION_TOKENS, is_step=False, can_cap=False)
        await ModelExchange(context, wire, read(context.plain_body()), cost_params).run()
    elif route.kind is Kind.TOKEN_COUNT:
        await _count_tokens(context, wire)
    elif route.kind is Kind.EMBEDDING:
        await _embed(context, wire, read(context.plain_body()))
    else:
        await _unmetered(context, wire, f"{method} {path[:100]!a}")


async def _count_tokens(context: RequestContext, wire: Format) -> None:
    """It is free, and counts the history that the model would see."""
    conversation = Conversation(wire, body := Body(context.plain_body(), "any"))
    if context.config.trajectories.missing == "infer" and (lineage := inference.lineage_of(context, conversation)):
        await inference.join(context, conversation, lineage, take=False)
    changes = await context.decide(lambda transaction: edits.restore(conversation, transaction.state).changes)
    await passthrough.relay(context, body.changed(changes) if changes else None)


async def _embed(context: RequestContext, wire: Format, body: Body) -> None:
    context.is_identified()  # nothing ties an embedding to a run, so without an id it is a trajectory of its own
    meter = Meter(context, wire, body, CostParams(cap=0, is_step=False, can_cap=False))
    try:
        stopped = await meter.open(lambda _transaction, _policy: Prompt(body, [body.fields.get("input", b"")], {}))
        if not stopped:
            async with context.within(context.time_left(meter.policy)), await meter.send() as response:
                data = await upstream.read_all(context.target.name, response)
            data = data if response.ok else context.without_own_keys(data)
            meter.reply = Reply({}, read_usage(loads_object(data) or {}))
            context.writer.whole(response.status, context.reply_headers(response, inflated=True), data)
    except TimeoutError:
        stopped = await context.stop_for_a_cut(meter.policy)
    finally:
        await meter.close()
    await _tell(context, wire, stopped)


async def _unmetered(context: RequestContext, wire: Format, what: str) -> None:
    target, method = context.target, context.request.method

    def admit(transaction: Transaction) -> Stopped | None:
        policy = context.policy(transaction.state)
        if transaction.state.status.policy:
            shadow.observe(transaction, policy, decide)
        return decide(transaction, policy)

    def decide(transaction: Transaction, policy: Policy) -> Stopped | None:
        allowed = any(route_fits(route, method, target.path) for route in target.upstream.unmetered)
        if not allowed and (
            ceilings.caps_cost(policy.limits, transaction) or _would_evade(policy, target.upstream.kind, target.path)
        ):
            remedy = "To let it pass uncounted, list the route under this upstream's `unmetered`"
            problem = f"runbrake cannot meter {what}, so a limit or a budget would not hold"
            raise Fault(Cause.UNENFORCEABLE, f"{problem}. {remedy}")
        stopped = transaction.state.status.policy and (
            transaction.state.status.final_stop or duration.check(transaction, policy)
        )
        return stops.stop(transaction, stopped) if stopped else None

    if stopped := await context.decide(admit, context.counters()):
        await _tell(context, wire, stopped)
    else:
        await passthrough.relay(context)


def _would_evade(policy: Policy, kind: str, path: str) -> bool:
    has_rules = (
        policy.limits.model_fields_set - {"refusals"} or registry.guards_replies(policy) or policy.models is not None
    )
    return bool(has_rules and routes.classify(kind, "POST", path).kind is not Kind.UNMETERED)


async def _tell(context: RequestContext, wire: Format, stopped: Stopped | None) -> None:
    if stopped:
        await problems.tell_model_client(
            context.writer, wire, problems.of_stop(context.trajectory, context.state, stopped)
        )
