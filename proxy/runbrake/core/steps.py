"""Admits a model call, and looks after its lease."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from runbrake.config.policy import Policy
from runbrake.core import guardrails, guests, pauses, stops, wrap_up
from runbrake.core.accounting import ceilings, fitting
from runbrake.core.accounting.fitting import Allowance, Demand, NeedsCount
from runbrake.core.events import HoldCharged, LeaseRenewed, StepAdmitted, StepSettled, Stopped, UserSpoke
from runbrake.core.faults import Cause, Fault
from runbrake.core.rules import registry
from runbrake.core.state.grants import ACTIVE
from runbrake.core.transaction import MustAsk, MustWait, Transaction
from runbrake.core.types import MAX_NAME


class Reservation(Struct, frozen=True):
    """A model call that may leave, and the room that is set aside for it."""

    event: StepAdmitted
    allowance: Allowance


class UserMessage(NamedTuple):
    """A request that ends with a user's message."""

    request: str
    follows_no_call: bool
    """The turn before it asked for no tool. That may be an answer which its own cap cut short."""


def check_allowed(transaction: Transaction, policy: Policy, names: Sequence[str], is_a_critic: bool = False) -> None:
    """Raise a Fault unless the guardrails and the policy allow a model. `names` has its own name, then its aliases."""
    for guardrail in guardrails.acting(transaction, policy):
        if not guardrail.allows_model(*names):
            problem = _not_allowed(f"guardrail {guardrail.name!r}", names[0], guardrail.models)
            raise Fault(Cause.MODEL_NOT_ALLOWED, problem, guardrail.name)
    # A critic's model is the policy's own choice.
    if is_a_critic:
        return
    for each in (guests.own_policy(policy), policy):
        if not each.allows_model(*names):
            raise Fault(Cause.MODEL_NOT_ALLOWED, _not_allowed(f"policy {each.name!r}", names[0], each.models))


def _not_allowed(who: str, model: str, patterns: Sequence[str] | None) -> str:
    allowed = ", ".join(patterns or ()) or "none"
    return f"{who} does not allow {model[:MAX_NAME]!r}, only: {allowed}"


def check_priced(transaction: Transaction, policy: Policy, model: str, has_price: bool) -> None:
    """Raise a Fault if a ceiling on money applies to a model that has no price."""
    if not has_price and ceilings.caps_cost(policy, transaction):
        problem = (
            f"a cost limit applies, and the model {model[:MAX_NAME]!r} has no price: add it to `prices` or to the "
            "upstream's `models`, or set `unknown_model_price`; outside USD, the built-in prices need `usd_rate`"
        )
        guardrail = ceilings.guardrail_on_cost(policy, transaction)
        raise Fault(Cause.UNPRICED, guardrails.under(guardrail, problem), guardrail)


def admit(
    transaction: Transaction, policy: Policy, step: StepAdmitted, demand: Demand
) -> Reservation | Stopped | MustWait | MustAsk | NeedsCount:
    """Decide whether the call may leave, and under a ceiling hold the most that it can use."""
    charge_lapsed_holds(transaction)
    stop = _check_rules(transaction, policy, step)
    waiting = pauses.standing(transaction)
    if waiting and not stop and not step.purpose:
        return waiting
    fit = stop or _fit(transaction, policy, step, demand)
    # A critic's call or a wrap-up that does not fit stops nothing: its caller decides what follows.
    if isinstance(fit, Stopped) and not step.purpose:
        return pauses.pause_or_stop(transaction, policy, fit)
    if not isinstance(fit, Allowance):
        return fit

    stops.lift(transaction)
    step = replace(
        step,
        hold=fit.hold,
        hold_cost=fit.cost,
        budgets=transaction.budget_keys,
        quotas=transaction.quota_keys(),
        kept=fit.kept,
        payer=guests.payer(policy),
    )
    transaction.add(step)
    if step.purpose == "wrap_up":
        # A wrap-up that a ceiling cuts short is still delivered.
        fit = fit._replace(set_by=None)
    return Reservation(step, fit)


def _check_rules(transaction: Transaction, policy: Policy, step: StepAdmitted) -> Stopped | None:
    stop = transaction.state.status.final_stop
    if not stop:
        return registry.check_step(transaction, policy, step)
    if step.purpose == "wrap_up" and wrap_up.is_due(policy, transaction.state):
        return registry.check_wrap_up(transaction, policy, step)
    return stop


def _fit(
    transaction: Transaction, policy: Policy, step: StepAdmitted, demand: Demand
) -> Allowance | Stopped | MustWait | NeedsCount:
    keeps_room = wrap_up.is_on(policy) and not step.purpose
    fit = fitting.fit(policy, transaction, demand, keeps_room, may_pause=step.purpose != "wrap_up")
    if isinstance(fit, Stopped) and keeps_room and not transaction.state.money.steps:
        # Before the first step there is nothing to wrap up, so that step may use the room.
        fit = fitting.fit(policy, transaction, demand)
    return _unless_cut_again(transaction, fit)


def _unless_cut_again(
    transaction: Transaction, fit: Allowance | Stopped | MustWait | NeedsCount
) -> Allowance | Stopped | MustWait | NeedsCount:
    """Keep a run stopped until a sliding window has room for a longer reply than the one that it cut short.

    A window frees its room in pieces. A run that keeps trying would spend each piece on another cut reply, and so keep
    the window full for ever.
    """
    stop = transaction.state.status.stop
    if not stop or not stop.cut_at or stop.until <= transaction.now:
        return fit
    if isinstance(fit, Stopped) and fit.outcome is stop.outcome:
        return replace(fit, cut_at=stop.cut_at)
    if isinstance(fit, Allowance) and fit.set_by and fit.set_by.slides and (fit.cap or 0) <= stop.cut_at:
        return stop
    return fit


def note_user(transaction: Transaction, policy: Policy, message: UserMessage) -> None:
    """Under `scope: turn`, a user's message after an answer, a stop or a pause starts afresh. A resend does not."""
    state = transaction.state
    has_turns = policy.scope == "turn" or any(guardrail.scope == "turn" for guardrail in policy.guardrails)
    if not has_turns or state.status.is_killed:
        return
    if message.request == state.history.last_user_request:
        return
    # Where actions are text, a user's message after a turn with no call is an observation.
    follows_an_answer = state.status.answered or (message.follows_no_call and not policy.text_actions)
    starts_a_turn = bool(follows_an_answer or state.status.stop or state.waits.pause)
    transaction.add(UserSpoke(message.request, afresh=starts_a_turn and policy.scope == "turn"))
    if starts_a_turn:
        guardrails.start_turn(transaction, policy)


def renew(transaction: Transaction, step: str) -> None:
    if step in transaction.state.money.flights:
        transaction.add(LeaseRenewed(step))


def charge_lapsed_holds(transaction: Transaction) -> None:
    """A lease runs out when its process has died. Nobody knows what the call used, so its hold is charged in full."""
    if not transaction.may_lapse:
        return
    state = transaction.state
    now = transaction.now
    grants = [grant.event.grant for grant in state.calls.candidates(ACTIVE) if 0 < grant.held_until <= now]
    steps = [flight.event for flight in state.money.flights.values() if flight.until <= now]
    for key in grants:
        transaction.add(HoldCharged(key))
    for step in steps:
        charged = StepSettled(
            step.step, step.hold, step.hold_cost, estimated=True, lapsed=True, model=step.model, budgets=step.budgets
        )
        transaction.add(charged)
