"""Sorts a request to a model provider: a step, another metered call, free, or beyond metering."""

import re
from functools import partial
from urllib.parse import unquote

from runbrake.config.policy import Policy, by_name
from runbrake.config.schema import route_fits
from runbrake.core import calls, ceilings, limits, shadow
from runbrake.core.draft import Draft
from runbrake.core.events import Stopped
from runbrake.core.faults import Cause, Fault
from runbrake.relay import inference, passthrough, problems, upstream
from runbrake.relay.meter import Meter
from runbrake.relay.model import ModelExchange
from runbrake.relay.visit import Visit
from runbrake.wire import history
from runbrake.wire.anthropic import ANTHROPIC
from runbrake.wire.base import Format, Terms
from runbrake.wire.body import Body
from runbrake.wire.chat import CHAT
from runbrake.wire.chat_stream import read_usage
from runbrake.wire.conversation import Conversation
from runbrake.wire.documents import loads_object
from runbrake.wire.gemini import GEMINI
from runbrake.wire.prompt import Prompt
from runbrake.wire.reply import Reply
from runbrake.wire.responses import RESPONSES

COMPACTION_TOKENS = 20_000
"""What a compaction is taken to write at most. Its request takes no cap."""
_FREE_POSTS = re.compile(
    r".*/(moderations|tokenize|detokenize|files|cancel|uploads(/.*)?|conversations(/.*)?)|.*:counttokens|/api/show"
)
_OTHER_MODEL_CALLS = re.compile(
    r".*/(responses|completions|complete|interactions|api/chat|api/generate)"
    r"|.*(generatecontent|rawpredict|/invoke[^/]*|/converse[^/]*)"
)
_MODEL_IN_PATH = re.compile(r"/(?:deployments|models|tunedModels)/([^/:]+)[/:]")
_BY_PATH = [
    (re.compile(r".*/chat/completions/?"), CHAT),
    (re.compile(r".*/v1/messages(/.*)?"), ANTHROPIC),
    (re.compile(r".*/responses(/.*)?"), RESPONSES),
    (re.compile(r".*:(stream)?generatecontent"), GEMINI),
]
_STEP_PATHS = {CHAT: "/chat/completions", ANTHROPIC: "/messages", RESPONSES: "/responses", GEMINI: "generatecontent"}


def format_for(kind: str | None, path: str) -> Format:
    """The path decides before the kind, since many servers speak several formats."""
    by_kind = ANTHROPIC if kind == "anthropic" else GEMINI if kind == "gemini" else CHAT
    return next((wire for pattern, wire in _BY_PATH if pattern.fullmatch(path.lower())), by_kind)


async def relay(visit: Visit, wire: Format) -> None:
    path, method = visit.target.path, visit.request.method
    model = found[1] if (found := _MODEL_IN_PATH.search(unquote(visit.target.raw_path))) else ""
    # Azure routes by the path, whatever the body says.
    read = partial(Body, default_model=model, overrides=bool(model and by_name(visit.target.upstream.models, model)))
    streams = path.endswith(":streamgeneratecontent")
    if method in ("GET", "HEAD", "OPTIONS", "DELETE") or _FREE_POSTS.fullmatch(path):
        await passthrough.relay(visit)
    elif streams and visit.request.query.get("alt") != "sse":
        await _unmetered(visit, wire, "a stream without `alt=sse`")
    elif path.endswith(_STEP_PATHS[wire]):
        body = read(visit.plain_body(), stream=streams)
        if wire is RESPONSES and body.get("background"):
            await _unmetered(visit, wire, "a request with `background`, whose reply it never sees")
        else:
            await ModelExchange(visit, wire, body, wire.terms(body)).run()
    elif path.endswith("/responses/compact"):
        terms = Terms(COMPACTION_TOKENS, COMPACTION_TOKENS, is_step=False, can_cap=False)
        await ModelExchange(visit, wire, read(visit.plain_body()), terms).run()
    elif path.endswith(("/messages/count_tokens", "/responses/input_tokens")):
        await _count_tokens(visit, wire)
    elif path.endswith(("/embeddings", ":embedcontent", ":batchembedcontents")):
        await _embed(visit, wire, read(visit.plain_body()))
    else:
        await _unmetered(visit, wire, f"{method} {path[:100]!a}")


async def _count_tokens(visit: Visit, wire: Format) -> None:
    """It is free, and counts the history that the model would see."""
    conversation = Conversation(wire, body := Body(visit.plain_body(), "any"))
    if visit.config.trajectories.missing == "infer" and (lineage := inference.lineage_of(visit, conversation)):
        await inference.join(visit, conversation, lineage, take=False)
    changes = await visit.decide(lambda draft: history.restore(conversation, draft.state).changes)
    await passthrough.relay(visit, body.changed(changes) if changes else None)


async def _embed(visit: Visit, wire: Format, body: Body) -> None:
    visit.is_identified()  # nothing ties an embedding to a run, so without an id it is a trajectory of its own
    meter = Meter(visit, wire, body, Terms(cap=0, is_step=False, can_cap=False))
    try:
        stopped = await meter.open(lambda _draft, _policy: Prompt(body, [body.fields.get("input", b"")], {}))
        if not stopped:
            async with visit.within(visit.time_left(meter.policy)), await meter.send() as response:
                data = await upstream.read_all(visit.target.name, response)
            data = data if response.ok else visit.without_own_keys(data)
            meter.reply = Reply({}, read_usage(loads_object(data) or {}))
            visit.outlet.whole(response.status, visit.reply_headers(response, inflated=True), data)
    except TimeoutError:
        stopped = await visit.stop_for_a_cut(meter.policy)
    finally:
        await meter.close()
    await _tell(visit, wire, stopped)


async def _unmetered(visit: Visit, wire: Format, what: str) -> None:
    target, method = visit.target, visit.request.method

    def admit(draft: Draft) -> Stopped | None:
        policy = visit.policy(draft.state)
        if draft.state.policy:
            shadow.observe(draft, policy, decide)
        return decide(draft, policy)

    def decide(draft: Draft, policy: Policy) -> Stopped | None:
        allowed = any(route_fits(route, method, target.path) for route in target.upstream.unmetered)
        if not allowed and (ceilings.caps_cost(policy.limits, draft) or _would_evade(policy, target.path)):
            remedy = "To let it pass uncounted, list the route under this upstream's `unmetered`"
            problem = f"runbrake cannot meter {what}, so a limit or a budget would not hold"
            raise Fault(Cause.UNENFORCEABLE, f"{problem}. {remedy}")
        stopped = draft.state.policy and limits.for_any_request(policy.limits, draft.state, draft.now)
        return limits.stop(draft, stopped) if stopped else None

    if stopped := await visit.decide(admit, visit.counters()):
        await _tell(visit, wire, stopped)
    else:
        await passthrough.relay(visit)


def _would_evade(policy: Policy, path: str) -> bool:
    has_rules = policy.limits.model_fields_set - {"refusals"} or calls.guards_tools(policy) or policy.models is not None
    return bool(has_rules and _OTHER_MODEL_CALLS.fullmatch(path))


async def _tell(visit: Visit, wire: Format, stopped: Stopped | None) -> None:
    if stopped:
        await problems.tell_model_client(visit.outlet, wire, problems.of_stop(visit.trajectory, visit.state, stopped))
