"""A model call's admission, lease and settlement."""

from typing import NamedTuple

from msgspec.structs import replace

from runbrake.config.policy import Limits, Policy
from runbrake.core import ceilings, limits, retries
from runbrake.core.ceilings import Allowance, Ask, NeedsCount
from runbrake.core.draft import Draft, Wait
from runbrake.core.events import (
    HoldCharged,
    LeaseRenewed,
    StepAdmitted,
    StepSettled,
    Stopped,
    UserSpoke,
)


class Admitted(NamedTuple):
    event: StepAdmitted
    allowance: Allowance


def admit(draft: Draft, policy: Limits, step: StepAdmitted, ask: Ask) -> Admitted | Stopped | Wait | NeedsCount:
    charge_lapsed_holds(draft)
    stop = limits.for_any_request(policy, draft.state, draft.now)
    stop = stop or (limits.for_a_step(policy, draft.state) if step.is_step else None)
    fit = stop or retries.for_a_model(policy, draft, step.upstream) or ceilings.fit(policy, draft, ask)
    if isinstance(fit, Stopped):
        return limits.stop(draft, fit)
    if not isinstance(fit, Allowance):
        return fit
    limits.lift(draft)
    step = replace(step, hold=fit.hold, hold_cost=fit.cost, budgets=draft.budget_keys)
    draft.add(step)
    return Admitted(step, fit)


class UserMessage(NamedTuple):
    request: str
    follows_no_call: bool
    """The turn before it asked for no tool. It may be an answer that its own cap cut short."""


def note_user(draft: Draft, policy: Policy, message: UserMessage) -> None:
    """Under `scope: turn`, a user's message after an answer or a stop starts the limits afresh. A resend does not."""
    state = draft.state
    if policy.scope == "turn" and message.request != state.spoken:
        afresh = state.answered or state.stop or (message.follows_no_call and not policy.text_actions)
        draft.add(UserSpoke(message.request, bool(afresh)))


def renew(draft: Draft, step: str) -> None:
    if step in draft.state.flights:
        draft.add(LeaseRenewed(step))


def charge_lapsed_holds(draft: Draft) -> None:
    """A lease runs out when its process has died. Nobody knows what the call used, so its hold is charged in full."""
    if not draft.may_lapse:
        return
    for key in [key for key, grant in draft.state.grants.items() if grant.held_until and grant.held_until <= draft.now]:
        draft.add(HoldCharged(key))
    for held in [flight.event for flight in draft.state.flights.values() if flight.until <= draft.now]:
        draft.add(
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
