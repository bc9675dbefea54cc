"""A model call's admission, lease and settlement."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from runbrake.config.policy import Policy
from runbrake.core import limits, wrap_up
from runbrake.core.accounting import ceilings
from runbrake.core.accounting.ceilings import Allowance, Ask, NeedsCount
from runbrake.core.events import (
    HoldCharged,
    LeaseRenewed,
    StepAdmitted,
    StepSettled,
    Stopped,
    UserSpoke,
)
from runbrake.core.faults import Cause, Fault
from runbrake.core.rules import retries
from runbrake.core.transaction import MustWait, Transaction
from runbrake.core.types import MAX_NAME, Outcome


class Admitted(NamedTuple):
    event: StepAdmitted
    allowance: Allowance


def check_allowed(policy: Policy, model: str, aliases: Iterable[str]) -> None:
    if not policy.allows_model(model, *aliases):
        allowed = ", ".join(policy.models or ()) or "none"
        raise Fault(
            Cause.MODEL_NOT_ALLOWED, f"policy {policy.name!r} does not allow {model[:MAX_NAME]!r}, only: {allowed}"
        )


def check_priced(transaction: Transaction, policy: Policy, model: str, has_price: bool) -> None:
    if not has_price and ceilings.caps_cost(policy.limits, transaction):
        raise Fault(
            Cause.UNPRICED,
            f"a cost limit applies, and the model {model[:MAX_NAME]!r} has no price: add it to `prices` or to the "
            "upstream's `models`, or set `unknown_model_price`; outside USD, the built-in prices need `usd_rate`",
        )


def admit(
    transaction: Transaction, policy: Policy, step: StepAdmitted, ask: Ask
) -> Admitted | Stopped | MustWait | NeedsCount:
    """A critic's call or a wrap-up that does not fit stops nothing: its caller decides what follows."""
    charge_lapsed_holds(transaction)
    wraps_up = step.purpose == "wrap_up"
    keeps_room = wrap_up.is_on(policy) and not step.purpose
    fit = _barred(transaction, policy, step) or ceilings.fit(policy.limits, transaction, ask, keeps_room)
    if isinstance(fit, Stopped) and keeps_room and not transaction.state.steps:  # there would be nothing to wrap up
        fit = _barred(transaction, policy, step) or ceilings.fit(policy.limits, transaction, ask)
    if isinstance(fit, Stopped) and not step.purpose:
        return limits.stop(transaction, fit)
    if not isinstance(fit, Allowance):
        return fit
    limits.lift(transaction)
    step = replace(step, hold=fit.hold, hold_cost=fit.cost, budgets=transaction.budget_keys, kept=fit.kept)
    transaction.add(step)
    return Admitted(step, fit._replace(set_by=None) if wraps_up else fit)


def _barred(transaction: Transaction, policy: Policy, step: StepAdmitted) -> Stopped | None:
    state = transaction.state
    if step.purpose == "wrap_up" and state.final_stop:
        return None if wrap_up.is_due(policy, state) else state.final_stop
    return (
        limits.for_any_request(policy.limits, state, transaction.now)
        or (limits.for_a_step(policy.limits, state) if step.is_step else None)
        or retries.for_a_model(policy.limits, transaction, step)
    )


class UserMessage(NamedTuple):
    request: str
    follows_no_call: bool
    """The turn before it asked for no tool. It may be an answer that its own cap cut short."""


def note_user(transaction: Transaction, policy: Policy, message: UserMessage) -> None:
    """Under `scope: turn`, a user's message after an answer or a stop starts the limits afresh. A resend does not."""
    state = transaction.state
    if policy.scope == "turn" and message.request != state.spoken and state.outcome is not Outcome.KILLED:
        afresh = state.answered or state.stop or (message.follows_no_call and not policy.text_actions)
        transaction.add(UserSpoke(message.request, bool(afresh)))


def renew(transaction: Transaction, step: str) -> None:
    if step in transaction.state.flights:
        transaction.add(LeaseRenewed(step))


def charge_lapsed_holds(transaction: Transaction) -> None:
    """A lease runs out when its process has died. Nobody knows what the call used, so its hold is charged in full."""
    if not transaction.may_lapse:
        return
    for key in [
        key
        for key, grant in transaction.state.grants.items()
        if grant.held_until and grant.held_until <= transaction.now
    ]:
        transaction.add(HoldCharged(key))
    for held in [flight.event for flight in transaction.state.flights.values() if flight.until <= transaction.now]:
        transaction.add(
            StepSettled(
                held.step,
                held.hold,
                held.hold_cost,
                estimated=True,
                lapsed=True,
                model=held.model,
                budgets=held.budgets,
            )
        )
