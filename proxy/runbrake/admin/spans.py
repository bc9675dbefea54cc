"""Builds the spans that a stored decision completes. They hold names, counts and verdicts, and no content."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from runbrake import money
from runbrake.bounded import BoundedMap
from runbrake.config.live import Live
from runbrake.core import events as ev
from runbrake.core import traceparent
from runbrake.core.state import State
from runbrake.core.state.grants import Grant
from runbrake.core.state.money import Flight
from runbrake.core.transaction import Transaction
from runbrake.core.types import MAX_NAME, Outcome

NAMES = {
    "operation": "gen_ai.operation.name",
    "conversation": "gen_ai.conversation.id",
    "provider": "gen_ai.provider.name",
    "request_model": "gen_ai.request.model",
    "response_model": "gen_ai.response.model",
    "input": "gen_ai.usage.input_tokens",
    "output": "gen_ai.usage.output_tokens",
    "cache_read": "gen_ai.usage.cache_read.input_tokens",
    "cache_write": "gen_ai.usage.cache_creation.input_tokens",
    "reasoning": "gen_ai.usage.reasoning.output_tokens",
    "tool": "gen_ai.tool.name",
    "call_id": "gen_ai.tool.call.id",
    "error": "error.type",
}
"""The names that OpenTelemetry's conventions give. Any other attribute is `runbrake.` and its key."""
PROVIDERS = {"openai": "openai", "anthropic": "anthropic", "gemini": "gcp.gemini", "bedrock": "aws.bedrock"}
MAX_ADMISSIONS = 10_000
_ANSWERS = (Outcome.COMPLETED, Outcome.NEEDS_INPUT, Outcome.GAVE_UP)

Value = str | int | float | bool
Fields = dict[str, Value | None]
"""A span's attributes under their short names. One that is None or empty is left out."""


class Span(NamedTuple):
    name: str
    trace_id: int
    span_id: int
    parent_id: int | None
    start: float
    end: float
    attributes: dict[str, Value]
    is_client: bool
    sampled_by_agent: bool | None = None
    """Whether the agent keeps the trace that this span has joined. It is None in a trace of runbrake's own."""

    @property
    def failed(self) -> bool:
        return NAMES["error"] in self.attributes


def _id(size: int, *parts: object) -> int:
    """Derive an id of `size` bytes. OpenTelemetry takes zero for no id."""
    return int.from_bytes(hashlib.sha256(ascii(parts).encode()).digest()[:size]) or 1


class Trace:
    """Builds one trajectory's spans. Their ids come from its log alone, so every replica finds the same."""

    def __init__(self, tenant: str, trajectory: str, state: State, currency: str) -> None:
        self._state = state
        self._currency = currency
        self._shared: Fields = {"conversation": trajectory, "tenant": tenant, "policy": state.status.policy}
        # The start is part of the id, because a trajectory's id may be used again once its log has expired.
        self._trace_id = _id(16, tenant, trajectory, state.status.started_at)
        self._root_id = _id(8, self._trace_id)
        self._opened_by = traceparent.parse(state.status.traceparent)

    def ending(self) -> Iterator[Span]:
        """Yield the spans of the calls whose results never came, and then the root."""
        for grant in self._state.calls.grants.values():
            if grant.status != "running":
                yield self.granted(grant, "unseen", grant.since)
        yield self._root()

    def _root(self) -> Span:
        state = self._state
        totals = state.totals()
        fields: Fields = {}
        if state.outcome:
            fields["outcome"] = state.outcome.value
            if state.outcome not in _ANSWERS:
                fields["error"] = state.outcome.value
        # The tokens are not under the conventions' names, or a backend that sums usage would count each twice.
        fields |= {"steps": totals.steps, "input_tokens": totals.input, "output_tokens": totals.output}
        if state.gate.critique:
            fields["critique"] = state.gate.critique.verdict
        if state.shadow.stop:
            fields["shadow_outcome"] = str(state.shadow.stop.code)
        fields |= self._cost(totals.cost)
        fields |= {f"label.{key}": value for key, value in state.status.labels.items()}

        span = self._span("invoke_agent", "", (), state.status.started_at, state.last_at, fields)
        return _under(span._replace(span_id=self._root_id, parent_id=None), self._opened_by)

    def model_call(self, asked: ev.StepAdmitted, settled: ev.StepSettled, kind: str, start: float, end: float) -> Span:
        usage = settled.usage
        fields: Fields = {
            "provider": PROVIDERS.get(kind),
            "upstream": asked.upstream,
            "request_model": asked.model,
            "response_model": settled.model,
            "input": usage.input,
            "output": usage.output,
            "cache_read": usage.cache_read or None,
            "cache_write": usage.cache_write or None,
            "reasoning": usage.reasoning or None,
            "estimated": settled.estimated or None,
            "purpose": _purpose_of(asked),
            "error": _error_of(settled),
        }
        fields |= self._cost(settled.cost)

        # No event says that a call was an embedding, but only an embedding has none of these.
        is_an_embedding = not (asked.is_step or asked.purpose or asked.request or usage.output)
        operation = "embeddings" if is_an_embedding else "chat"
        span = self._span(operation, asked.model, (asked.step,), start, end, fields)
        return _under(span._replace(is_client=True), traceparent.parse(asked.traceparent))

    def granted(self, grant: Grant, result: str, end: float, correction: int = 0) -> Span:
        call = grant.event
        fields: Fields = {
            "tool": call.tool,
            "call_id": call.call_id[:MAX_NAME],
            "verdict": "granted",
            "notice": str(call.notice),
            "result": result,
        }
        if result == "failed":
            fields["error"] = "tool_error"
        cost = grant.cost + correction
        if result == "released":
            cost = 0
        fields |= self._cost(cost)
        span = self._span("execute_tool", call.tool, (call.grant, result), grant.since, end, fields)
        return _under(span, traceparent.parse(call.traceparent))

    def refused(self, call: ev.CallRefused, at: float, place: int) -> Span:
        fields: Fields = {"tool": call.tool, "verdict": "refused", "error": str(call.code)}
        # A refused call has no grant to name it, so its id comes from where it stands in the log.
        refusals = self._state.totals().tool(call.tool).refused
        span = self._span("execute_tool", call.tool, (call.tool, refusals, at, place), at, at, fields)
        return _under(span, traceparent.parse(call.traceparent))

    def _cost(self, amount: int) -> Fields:
        return {"cost": amount / money.UNIT, "currency": self._currency}

    def _span(
        self, operation: str, subject: str, key: tuple[object, ...], start: float, end: float, fields: Fields
    ) -> Span:
        """Build a child of the root. `key` tells it from the trace's other spans of this operation."""
        attributes = {
            NAMES.get(name, f"runbrake.{name}"): value
            for name, value in {"operation": operation, **self._shared, **fields}.items()
            if value is not None and value != ""
        }
        name = f"{operation} {subject}".strip()
        span_id = _id(8, self._trace_id, operation, *key)
        span = Span(name, self._trace_id, span_id, self._root_id, start, max(start, end), attributes, is_client=False)
        # The root is in the agent's trace if the first request was, and its children must be where it is.
        return _under(span, self._opened_by)._replace(parent_id=self._root_id)


def _under(span: Span, parent: traceparent.TraceParent | None) -> Span:
    """Move the span into the agent's trace, under the span that made the request, if there is one."""
    if not parent:
        return span
    trace_id, parent_id = int(parent.trace_id, 16), int(parent.span_id, 16)
    return span._replace(trace_id=trace_id, parent_id=parent_id, sampled_by_agent=parent.is_sampled)


def _purpose_of(asked: ev.StepAdmitted) -> str:
    if asked.purpose:
        return asked.purpose
    if asked.reask:
        return "reask"
    if asked.is_step:
        return "step"
    return "aside"


def _error_of(settled: ev.StepSettled) -> str | None:
    if settled.lapsed:
        return "lease_lapsed"
    if settled.upstream == "failed":
        return "upstream_failed"
    if settled.upstream == "left":
        return "client_left"
    if settled.failed:
        return "failed"
    return None


class Spans:
    """Finds which spans each decision completes."""

    def __init__(self, live: Live, tenant: str) -> None:
        self._live = live
        self._tenant = tenant
        self._admitted_at: BoundedMap[str, float] = BoundedMap(MAX_ADMISSIONS)

    def trace(self, trajectory: str, state: State) -> Trace:
        return Trace(self._tenant, trajectory, state, self._live.config.currency)

    def of(self, trajectory: str, before: State, transaction: Transaction) -> Iterator[Span]:
        trace = self.trace(trajectory, transaction.state)
        for place, event in enumerate(transaction.events):
            match event:
                case ev.StepAdmitted():
                    self._admitted_at.put(event.step, transaction.now)
                case ev.StepSettled() if event.step in before.money.flights:
                    flight = before.money.flights[event.step]
                    upstream = self._live.config.upstreams.get(flight.event.upstream)
                    kind = upstream.kind if upstream else ""
                    yield trace.model_call(flight.event, event, kind, self._start_of(flight), transaction.now)
                case ev.CallRefused():
                    yield trace.refused(event, transaction.now, place)
        yield from _finished_calls(trace, before, transaction)
        if transaction.state.status.tally and not before.status.tally:
            yield from trace.ending()

    def _start_of(self, flight: Flight) -> float:
        """Return when the call was admitted. If another process admitted it, the last renewal must stand for that."""
        last_renewal = flight.until - flight.event.lease
        return self._admitted_at.pop(flight.event.step, last_renewal)


def _finished_calls(trace: Trace, before: State, transaction: Transaction) -> Iterator[Span]:
    """Yield a span for each grant that the decision has removed from the state."""
    grants: dict[str, Grant] = {}
    results: dict[str, tuple[str, int]] = {}
    for event in transaction.events:
        match event:
            case ev.CallGranted():
                grants[event.grant] = Grant(event, "waiting", event.cost, event.estimated, transaction.now)
                results[event.grant] = ("returned", 0)
            case ev.CallSettled():
                results[event.grant] = (_result_name(event.failed), event.correction)
            case ev.ResultsSeen():
                failed = {key for key, sketch in (event.sketches or {}).items() if sketch.failed}
                results |= {key: (_result_name(key in failed), 0) for key in event.grants}
            case ev.GrantsReleased():
                results |= dict.fromkeys(event.grants, ("released", 0))

    earlier = before.calls.grants
    grants = {key: earlier[key] for key in results if key in earlier} | grants
    after = transaction.state.calls.grants
    if len(after) - len(earlier) != sum((key in after) - (key in earlier) for key in grants):
        # Some went with no event of their own, as they do when a new turn starts.
        grants = dict(earlier.items()) | grants

    for key, grant in grants.items():
        if key in after or _was_sent_with_the_root(grant, before):
            continue
        if key in results:
            result, correction = results[key]
            yield trace.granted(grant, result, transaction.now, correction)
        else:
            yield trace.granted(grant, "unseen", grant.since)


def _result_name(failed: bool) -> str:
    return "failed" if failed else "returned"


def _was_sent_with_the_root(grant: Grant, state: State) -> bool:
    """Say whether `Trace.ending` has already given this call a span, when the trajectory first ended."""
    if not state.status.tally or grant.status == "running":
        return False
    return grant.since - state.status.started_at <= state.status.tally.seconds
