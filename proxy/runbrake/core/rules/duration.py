"""`limits.duration`: the wall clock since a turn's first request. It binds every request, and cuts calls in flight.

The duration of each ancestor binds in the same way.
"""

from typing import NamedTuple

from runbrake.config.policy import Policy
from runbrake.core.ancestry import Ancestor
from runbrake.core.events import StepAdmitted, Stopped
from runbrake.core.rules import ancestor_stop
from runbrake.core.transaction import Transaction
from runbrake.core.types import Outcome


class Span(NamedTuple):
    start: float
    limit: float
    ancestor: Ancestor | None = None

    @property
    def end(self) -> float:
        return self.start + self.limit


def first_to_end(transaction: Transaction, policy: Policy) -> Span | None:
    spans = []
    if policy.limits.duration is not None:
        spans.append(Span(transaction.state.status.turn_started_at, policy.limits.duration))
    for ancestor in transaction.ancestry.binding:
        if ancestor.duration is not None:
            spans.append(Span(ancestor.turn_started_at, ancestor.duration, ancestor))
    return min(spans, key=lambda span: span.end, default=None)


def seconds_left(transaction: Transaction, policy: Policy) -> float | None:
    span = first_to_end(transaction, policy)
    if span is None:
        return None
    return span.end - transaction.now


def check(transaction: Transaction, policy: Policy, early_by: float = 0) -> Stopped | None:
    """Return a stop if no more than `early_by` seconds are left."""
    span = first_to_end(transaction, policy)
    if span is None or span.end - transaction.now > early_by:
        return None
    used = round(max(transaction.now - span.start, span.limit), 3)
    who = span.ancestor.name if span.ancestor else "it"
    stop = Stopped(Outcome.TIME_LIMIT, span.limit, used, f"{who} has run for {used:g} s of {span.limit:g} s")
    if span.ancestor:
        return ancestor_stop.owed_to(span.ancestor, stop)
    return stop


def check_step(transaction: Transaction, policy: Policy, step: StepAdmitted) -> Stopped | None:
    return check(transaction, policy)
