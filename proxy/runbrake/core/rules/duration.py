"""`limits.duration`: the wall clock since a turn's first request. It binds every request, and cuts calls in flight.

The duration of each ancestor and of each guardrail binds in the same way. A policy's clock stands still while the run
waits for a person, and a guardrail's does not. A duration that pauses cuts no call, since that would throw work away.
"""

from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from runbrake.config.policy import Policy
from runbrake.core import guardrails
from runbrake.core.ancestry import Ancestor
from runbrake.core.events import StepAdmitted, Stopped
from runbrake.core.rules import ancestor_stop
from runbrake.core.transaction import Transaction
from runbrake.core.types import Outcome

_LEAST_USEFUL_SECONDS = 0.001
_left = attrgetter("left")


class Span(NamedTuple):
    used: float
    limit: float
    ancestor: Ancestor | None = None
    guardrail: str = ""
    pauses: bool = False

    @property
    def left(self) -> float:
        return self.limit - self.used


def spans(transaction: Transaction, policy: Policy) -> list[Span]:
    """Return every duration that binds the request, the first to end first."""
    now = transaction.now
    state = transaction.state
    found = []
    for name, limits, counts in guardrails.bounds(transaction, policy, "duration"):
        found.append(Span(now - counts.started_at, limits.duration or 0, None, name))
    if policy.limits.duration is not None:
        limit = policy.limits.duration + state.top_ups.added.duration
        found.append(Span(state.clock.seconds(now), limit, pauses=policy.pauses))
    for ancestor in transaction.ancestry.binding:
        if ancestor.duration is not None:
            pauses = ancestor.pause is not None
            found.append(Span(ancestor.clock.seconds(now), ancestor.duration, ancestor, ancestor.guardrail, pauses))
    found.sort(key=_left)
    return found


def _first_to_cut(transaction: Transaction, policy: Policy, of_guardrails: bool) -> Span | None:
    """`of_guardrails` is for a wrap-up and a critic, which may outlast a policy's duration."""
    for span in spans(transaction, policy):
        if not span.pauses and (span.guardrail or not of_guardrails):
            return span
    return None


def seconds_left(transaction: Transaction, policy: Policy, of_guardrails: bool = False) -> float | None:
    span = _first_to_cut(transaction, policy, of_guardrails)
    if span is None:
        return None
    return span.left


def check(transaction: Transaction, policy: Policy, early_by: float = 0, of_guardrails: bool = False) -> Stopped | None:
    """Return a stop if no more than `early_by` seconds are left of a duration that does not pause."""
    span = _first_to_cut(transaction, policy, of_guardrails)
    if span is None or span.left > early_by:
        return None
    return _stop(span)


def check_pausing(transaction: Transaction, policy: Policy) -> Stopped | None:
    """Return the stop that a pause stands in for, if a duration that pauses is over."""
    for span in spans(transaction, policy):
        if span.pauses and span.left <= 0:
            return replace(_stop(span), needs=span.used + _LEAST_USEFUL_SECONDS)
    return None


def _stop(span: Span) -> Stopped:
    used = round(max(span.used, span.limit), 3)
    who = span.ancestor.name if span.ancestor else "it"
    stop = Stopped(Outcome.TIME_LIMIT, span.limit, used, f"{who} has run for {used:g} s of {span.limit:g} s")
    stop = guardrails.owed_to(span.guardrail, stop)
    if span.ancestor:
        return ancestor_stop.owed_to(span.ancestor, stop)
    return stop


def check_step(transaction: Transaction, policy: Policy, step: StepAdmitted) -> Stopped | None:
    return check(transaction, policy)


def check_step_for_a_pause(transaction: Transaction, policy: Policy, step: StepAdmitted) -> Stopped | None:
    return check_pausing(transaction, policy)
