"""`limits.duration`: the wall clock since a turn's first request. It binds every request, and cuts calls in flight.

The duration of each ancestor and of each guardrail binds in the same way.
"""

from typing import NamedTuple

from runbrake.config.policy import Policy
from runbrake.core import guardrails
from runbrake.core.ancestry import Ancestor
from runbrake.core.events import StepAdmitted, Stopped
from runbrake.core.rules import ancestor_stop
from runbrake.core.transaction import Transaction
from runbrake.core.types import Outcome


class Span(NamedTuple):
    start: float
    limit: float
    ancestor: Ancestor | None = None
    guardrail: str = ""

    @property
    def end(self) -> float:
        return self.start + self.limit


def first_to_end(transaction: Transaction, policy: Policy, of_guardrails: bool = False) -> Span | None:
    """`of_guardrails` is for a wrap-up and a critic, which may outlast a policy's duration."""
    spans = []
    for name, limits, counts in guardrails.bounds(transaction, policy, "duration"):
        spans.append(Span(counts.started_at, limits.duration or 0, None, name))
    if policy.limits.duration is not None:
        spans.append(Span(transaction.state.status.turn_started_at, policy.limits.duration))
    for ancestor in transaction.ancestry.binding:
        if ancestor.duration is not None:
            spans.append(Span(ancestor.turn_started_at, ancestor.duration, ancestor, ancestor.guardrail))
    if of_guardrails:
        spans = [span for span in spans if span.guardrail]
    return min(spans, key=lambda span: span.end, default=None)


def seconds_left(transaction: Transaction, policy: Policy, of_guardrails: bool = False) -> float | None:
    span = first_to_end(transaction, policy, of_guardrails)
    if span is None:
        return None
    return span.end - transaction.now


def check(transaction: Transaction, policy: Policy, early_by: float = 0, of_guardrails: bool = False) -> Stopped | None:
    """Return a stop if no more than `early_by` seconds are left."""
    span = first_to_end(transaction, policy, of_guardrails)
    if span is None or span.end - transaction.now > early_by:
        return None
    used = round(max(transaction.now - span.start, span.limit), 3)
    who = span.ancestor.name if span.ancestor else "it"
    stop = Stopped(Outcome.TIME_LIMIT, span.limit, used, f"{who} has run for {used:g} s of {span.limit:g} s")
    stop = guardrails.owed_to(span.guardrail, stop)
    if span.ancestor:
        return ancestor_stop.owed_to(span.ancestor, stop)
    return stop


def check_step(transaction: Transaction, policy: Policy, step: StepAdmitted) -> Stopped | None:
    return check(transaction, policy)
