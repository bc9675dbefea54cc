"""The spans that a stored decision completes. They hold names, counts and verdicts, and no content."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from runbrake import money
from runbrake.config.live import Live
from runbrake.core import events as ev
from runbrake.core.state import State
from runbrake.core.state.calls import Grant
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
PROVIDERS = {"openai": "openai", "anthropic": "anthropic", "gemini": "gcp.gemini"}
MAX_ADMISSIONS = 10_000
_ANSWERS = (Outcome.COMPLETED, Outcome.NEEDS_INPUT, Outcome.GAVE_UP)

Value = str | int | float | bool


class Span(NamedTuple):
    name: str
    trace_id: int
    span_id: int
    parent_id: int | None
    start: float
    end: float
    attributes: dict[str, Value]
    is_client: bool

    @property
    def failed(self) -> bool:
        return NAMES["error"] in self.attributes


def _id(size: int, *parts: object) -> int:
    return int.from_bytes(hashlib.sha256(ascii(parts).encode()).digest()[:size]) or 1


class Trace:
    """One trajectory's spans. Their ids come from its log alone, so every replica finds the same."""

    def __init__(self, tenant: str, trajectory: str, state: State, currency: str) -> None:
        self._state, self._currency = state, currency
        self._shared = {"conversation": trajectory, "tenant": tenant, "policy": state.status.policy}
        self._id = _id(
            16, tenant, trajectory, state.status.started_at
        )  # an id may be used again once its log has expired
        self._root = _id(8, self._id)

    def ending(self) -> Iterator[Span]:
        """The root, after the calls whose results never came."""
        state = self._state
        totals = state.totals()
        for grant in state.calls.grants.values():
            if grant.status != "running":
                yield self.granted(grant, "unseen", grant.since)
        fields: dict[str, Value | None] = {
            "outcome": state.outcome and state.outcome.value,
            "error": state.outcome.value if state.outcome and state.outcome not in _ANSWERS else None,
            "steps": totals.steps,
            # Not under the conventions' names, or a backend that sums usage would count each token twice.
            "input_tokens": totals.input,
            "output_tokens": totals.output,
            "critique": state.gate.critique.verdict if state.gate.critique else None,
            "shadow_outcome": str(state.shadow.stop.code) if state.shadow.stop else None,
        }
        fields |= self._cost(totals.cost) | {f"label.{key}": value for key, value in state.status.labels.items()}
        root = self._span("invoke_agent", "", (), state.status.started_at, state.last_at, fields)
        yield root._replace(span_id=self._root, parent_id=None)

    def model_call(self, asked: ev.StepAdmitted, settled: ev.StepSettled, kind: str, start: float, end: float) -> Span:
        usage = settled.usage
        is_an_embedding = not (asked.is_step or asked.purpose or asked.request or usage.output)
        errors = {"failed": "upstream_failed", "left": "client_left"}
        fields: dict[str, Value | None] = {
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
            "purpose": asked.purpose or ("reask" if asked.reask else "step" if asked.is_step else "aside"),
            "error": "lease_lapsed" if settled.lapsed else errors.get(settled.upstream, "failed" * settled.failed),
        }
        operation = "embeddings" if is_an_embedding else "chat"
        span = self._span(operation, asked.model, (asked.step,), start, end, fields | self._cost(settled.cost))
        return span._replace(is_client=True)

    def granted(self, grant: Grant, result: str, end: float, correction: int = 0) -> Span:
        call = grant.event
        fields: dict[str, Value | None] = {
            "tool": call.tool,
            "call_id": call.call_id[:MAX_NAME],
            "verdict": "granted",
            "notice": str(call.notice),
            "result": result,
            "error": "tool_error" if result == "failed" else None,
        }
        fields |= self._cost(0 if result == "released" else grant.cost + correction)
        return self._span("execute_tool", call.tool, (call.grant, result), grant.since, end, fields)

    def refused(self, call: ev.CallRefused, at: float, place: int) -> Span:
        fields: dict[str, Value | None] = {"tool": call.tool, "verdict": "refused", "error": str(call.code)}
        nth = self._state.totals().tool(call.tool).refused
        return self._span("execute_tool", call.tool, (call.tool, nth, at, place), at, at, fields)

    def _cost(self, amount: int) -> dict[str, Value | None]:
        return {"cost": amount / money.UNIT, "currency": self._currency}

    def _span(
        self, operation: str, of: str, key: tuple[object, ...], start: float, end: float, own: dict[str, Value | None]
    ) -> Span:
        attributes = {
            NAMES.get(name, f"runbrake.{name}"): value
            for name, value in {"operation": operation, **self._shared, **own}.items()
            if value is not None and value != ""
        }
        name, span_id = f"{operation} {of}".strip(), _id(8, self._id, operation, *key)
        return Span(name, self._id, span_id, self._root, start, max(start, end), attributes, is_client=False)


class Spans:
    def __init__(self, live: Live, tenant: str) -> None:
        self._live, self._tenant = live, tenant
        self._admitted_at: dict[str, float] = {}

    def trace(self, trajectory: str, state: State) -> Trace:
        return Trace(self._tenant, trajectory, state, self._live.config.currency)

    def of(self, trajectory: str, before: State, transaction: Transaction) -> Iterator[Span]:
        trace = self.trace(trajectory, transaction.state)
        for place, event in enumerate(transaction.events):
            match event:
                case ev.StepAdmitted():
                    self._admitted_at[event.step] = transaction.now
                    if len(self._admitted_at) > MAX_ADMISSIONS:
                        del self._admitted_at[next(iter(self._admitted_at))]
                case ev.StepSettled() if flight := before.money.flights.get(event.step):
                    upstream = self._live.config.upstreams.get(flight.event.upstream)
                    kind = upstream.kind if upstream else ""
                    yield trace.model_call(flight.event, event, kind, self._start_of(flight), transaction.now)
                case ev.CallRefused():
                    yield trace.refused(event, transaction.now, place)
        yield from _finished_calls(trace, before, transaction)
        if transaction.state.status.tally and not before.status.tally:
            yield from trace.ending()

    def _start_of(self, flight: Flight) -> float:
        """Of a call that another process admitted, the state holds only when its lease was last renewed."""
        return self._admitted_at.pop(flight.event.step, flight.until - flight.event.lease)


def _finished_calls(trace: Trace, before: State, transaction: Transaction) -> Iterator[Span]:
    grants = dict(before.calls.grants)
    results: dict[str, tuple[str, int]] = {}
    for event in transaction.events:
        match event:
            case ev.CallGranted():
                grants[event.grant] = Grant(event, "waiting", event.cost, event.estimated, transaction.now)
                results[event.grant] = "returned", 0
            case ev.CallSettled():
                results[event.grant] = "failed" if event.failed else "returned", event.correction
            case ev.ResultsSeen():
                failed = {key for key, sketch in (event.sketches or {}).items() if sketch.failed}
                results |= {key: ("failed" if key in failed else "returned", 0) for key in event.grants}
            case ev.GrantsReleased():
                results |= dict.fromkeys(event.grants, ("released", 0))
    for key, grant in grants.items():
        if key not in transaction.state.calls.grants and not _went_with_the_root(grant, before):
            result, correction = results.get(key, ("unseen", 0))
            yield trace.granted(grant, result, transaction.now if key in results else grant.since, correction)


def _went_with_the_root(grant: Grant, state: State) -> bool:
    if not state.status.tally or grant.status == "running":
        return False
    return grant.since - state.status.started_at <= state.status.tally.seconds
