"""Carries a request to a model provider: a step, another metered call, a free one, or one beyond metering."""

from functools import partial
from urllib.parse import urlsplit

from msgspec.structs import replace

from runbrake.config.policy import by_name
from runbrake.config.schema import route_fits
from runbrake.core.events import Stopped
from runbrake.core.faults import Cause, Fault
from runbrake.core.idle import LONGEST_CALL
from runbrake.core.state.history import History
from runbrake.core.transaction import Transaction
from runbrake.engine import unmetered
from runbrake.engine.agent_request import AgentRequest, Caller
from runbrake.engine.endings import Abandoned, Ending, NoReply, TimedOut, WholeReply
from runbrake.engine.inputs import RequestRead
from runbrake.engine.request import EmbeddingRequest
from runbrake.formats import model_paths, routes, unread
from runbrake.formats.base import CostParams, Format
from runbrake.formats.body import Body
from runbrake.formats.documents import Raw, loads_object
from runbrake.formats.routes import Kind, Route
from runbrake.formats.unread import Unread
from runbrake.history import carrying, edits
from runbrake.history.conversation import Conversation
from runbrake.history.placing import EvidenceTaken
from runbrake.history.sender import Sender
from runbrake.relay import passthrough, problems
from runbrake.relay.context import RequestContext
from runbrake.relay.identity import clients, earlier_edits, inference
from runbrake.relay.identity.clues import Clues
from runbrake.relay.model_driver import ModelDriver

COMPACTION_TOKENS = 20_000
"""What a compaction is taken to write at most. Its request takes no cap."""
_COMPACTION = CostParams(COMPACTION_TOKENS, COMPACTION_TOKENS, is_step=False, can_cap=False)
_EMBEDDING = CostParams(cap=0, is_step=False, can_cap=False)


async def relay(context: RequestContext, route: Route) -> None:
    route = routes.by_body(route, context.target.raw_path, context.plain_body)
    wire = route.format
    match route.kind:
        case Kind.STEP:
            await _step(context, route)
        case Kind.COMPACTION:
            await _converse(context, wire, _read_body(context, route), _COMPACTION)
        case Kind.EMBEDDING:
            await _embed(context, wire, _read_body(context, route))
        case Kind.TOKEN_COUNT:
            await _count_tokens(context, wire)
        case Kind.FREE:
            await passthrough.relay(context)
        case Kind.UNMETERED if context.target.upstream.kind == "gemini" and context.target.path == "/":
            await _pass_without_a_path(context, wire)
        case Kind.UNREADABLE_STEP | Kind.UNMETERED:
            await _pass_unmetered(context, wire, _name_route(context), is_a_step=route.kind is Kind.UNREADABLE_STEP)


def _name_route(context: RequestContext) -> Unread:
    path = context.target.path
    route = f"{context.request.method} {path[-100:]!a}"
    known = unread.step_at(path)
    if not known:
        return Unread(route)
    return known._replace(name=f"{known.name} ({route})")


def _read_body(context: RequestContext, route: Route) -> Body:
    named = model_paths.model_in(context.target.raw_path)
    # Azure routes by the path, whatever the body says.
    is_an_alias = bool(named.name and by_name(context.target.upstream.models, named.name))
    body = Body(context.plain_body(), named.name, stream=route.streams, overrides=named.is_final or is_an_alias)
    context.read_user(body)
    return body


async def _step(context: RequestContext, route: Route) -> None:
    wire = route.format
    if route.streams and wire.stream_alt and context.request.query.get("alt") != wire.stream_alt:
        other_framing = Unread(f"a stream without `alt={wire.stream_alt}`", "Add that to the query")
        await _pass_unmetered(context, wire, other_framing, is_a_step=True)
        return
    body = _read_body(context, route)
    unmeterable = wire.unmeterable(body)
    if unmeterable:
        await _pass_unmetered(context, wire, Unread(unmeterable), is_a_step=True)
        return
    cost_params = wire.with_headers(wire.cost_params(body), context.request.headers)
    if clients.is_aside(context.request.headers):
        cost_params = replace(cost_params, is_step=False)
    await _converse(context, wire, body, cost_params)


async def _converse(context: RequestContext, wire: Format, body: Body, cost_params: CostParams) -> None:
    context.check_identified()
    clues = Clues(context, Conversation(wire, body))
    prices = context.prices(body.model, cost_params)

    async def exchange(sender: Sender, earlier: History | None = None) -> Ending:
        context.is_related = sender.is_related
        caller = Caller(sender, context.redact, context.quote, earlier)
        request = AgentRequest(clues.profile, cost_params, context.destination, prices, caller, context.config)
        return await ModelDriver(context, request, clues).run(RequestRead())

    own_id = context.trajectory
    ending = await exchange(*await _identify(context, clues, take=cost_params.is_step))
    if isinstance(ending, EvidenceTaken):
        context.join(own_id)
        context.services.on_unidentified(True)
        ending = await exchange(clues.sender("first"))
    await _respond(context, wire, ending)


async def _identify(context: RequestContext, clues: Clues, take: bool) -> tuple[Sender, History | None]:
    """Infer the trajectory of a request that names none. For one that does, find the edits of an earlier id."""
    if context.is_identified:
        return clues.sender("id"), await earlier_edits.find(context, clues)
    return clues.sender(await inference.join(context, clues, take=take)), None


async def _embed(context: RequestContext, wire: Format, body: Body) -> None:
    # Nothing ties an embedding to a run, so without an id it is a trajectory of its own.
    context.check_identified()
    request = EmbeddingRequest(wire, body, _EMBEDDING, context.destination, context.prices(body.model, _EMBEDDING))
    await _respond(context, wire, await ModelDriver(context, request).run(RequestRead()))


async def _count_tokens(context: RequestContext, wire: Format) -> None:
    """A count is free. It must be of the history that the model would see."""
    counted = wire.counted_in(context.plain_body())
    if counted is None:
        await passthrough.relay(context)
        return
    body = Body(counted, "any")
    conversation = Conversation(wire, body)
    sender, earlier = Sender(), None
    if context.is_identified or context.config.trajectories.missing == "infer":
        sender, earlier = await _identify(context, Clues(context, conversation), take=False)

    def restore(transaction: Transaction) -> dict[str, Raw]:
        trial = transaction.trial()
        if earlier:
            carrying.carry(trial, conversation, earlier)
        return edits.restore(conversation, sender.history_in(trial.state)).changes

    changes = await context.decide(restore)
    await passthrough.relay(context, wire.as_a_count(body.changed(changes)) if changes else None)


async def _pass_unmetered(context: RequestContext, wire: Format, what: Unread, is_a_step: bool) -> None:
    target = context.target
    is_exempt = any(route_fits(route, context.request.method, target.path) for route in target.upstream.unmetered)
    request = unmetered.UnmeteredRequest(what.name, is_a_step, is_exempt, what.instead)
    decision = partial(unmetered.admit, environment=context.environment, request=request)
    stop = await context.decide(decision, context.budgets(lambda *_: not is_exempt))
    if stop:
        await _respond(context, wire, stop)
    else:
        await passthrough.relay(context)


async def _pass_without_a_path(context: RequestContext, wire: Format) -> None:
    """It names no model, so only a gateway whose whole URL is the upstream's could answer it."""
    if not urlsplit(context.target.upstream.url).path.strip("/"):
        raise Fault(Cause.BAD_REQUEST, f"this is {unread.NO_PATH.name}. {unread.NO_PATH.instead}")
    await _pass_unmetered(context, wire, unread.NO_PATH, is_a_step=True)


async def _respond(context: RequestContext, wire: Format, ending: Ending) -> None:
    """Tell the agent how its exchange ended. A stream that is complete needs nothing more."""
    writer = context.writer
    writer.stop_keep_alive()
    match ending:
        case WholeReply() | NoReply() if writer.is_trickling:
            await _end_trickle(context, ending)
        case WholeReply() if writer.begun:
            raise Fault(Cause.UPSTREAM_FAILED, f"upstream {context.target.name!r} did not answer with a stream")
        case WholeReply():
            writer.whole(ending.head.status, ending.head.headers, ending.body)
        case NoReply():
            await _pass_on(context, wire, ending)
        case Stopped():
            problem = problems.of_stop(context.trajectory, context.state, ending)
            await problems.tell_model_client(writer, wire, problem, context.stop_status)
        case Abandoned():
            writer.abort()
        case TimedOut():
            raise Fault(Cause.UPSTREAM_TIMEOUT, f"the call was cut, since none may take over {LONGEST_CALL} s")
        case Fault():
            raise ending


async def _end_trickle(context: RequestContext, ending: WholeReply | NoReply) -> None:
    if isinstance(ending, WholeReply):
        await context.writer.write(ending.body)
    elif ending.head.status == 200:
        await context.writer.write(context.without_own_keys(ending.body))
    else:
        # Under the good status that the client has had, an error would pass for a reply.
        context.writer.abort()


async def _pass_on(context: RequestContext, wire: Format, ending: NoReply) -> None:
    """Give the agent the upstream's own response or, if a stream has begun, its own words as an error event."""
    writer = context.writer
    data = context.without_own_keys(ending.body)
    if not writer.begun:
        writer.whole(ending.head.status, ending.head.headers, data)
        return
    document = wire.upstream_error(ending.head.status, ending.head.headers, loads_object(data) or {})
    if not document:
        problem = f"upstream {context.target.name!r} answered with {ending.head.status}"
        raise Fault(Cause.UPSTREAM_FAILED, problem)
    await writer.write_error_event(document)
