"""A model call's admission, lease and settlement."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from runbrake.config.policy import Limits, Policy
from runbrake.core import calls, ceilings, limits
from runbrake.core.ceilings import Allowance, Ask, NeedsCount
from runbrake.core.draft import Draft, Wait
from runbrake.core.events import (
    Answered,
    GrantsReleased,
    HoldCharged,
    LeaseRenewed,
    ResultsSeen,
    StepAdmitted,
    StepSettled,
    Stopped,
    UserSpoke,
)
from runbrake.core.terms import Call, Outcome

MAX_RESENDS = 3


class Admitted(NamedTuple):
    event: StepAdmitted
    allowance: Allowance


def admit(draft: Draft, policy: Limits, step: StepAdmitted, ask: Ask) -> Admitted | Stopped | Wait | NeedsCount:
    charge_lapsed_holds(draft)
    stop = limits.for_any_request(policy, draft.state, draft.now)
    fit = stop or (step.is_step and limits.for_a_step(policy, draft.state)) or ceilings.fit(policy, draft, ask)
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


def note_ending(draft: Draft, policy: Policy, granted: Collection[Call], final: bool) -> None:
    """A reply ends the task if it is an answer with no call, or calls one of `finish_tools`."""
    outcomes = [policy.finish_tools[call.tool] for call in granted if call.tool in policy.finish_tools]
    if (outcomes or (final and not granted)) and not draft.state.stop:
        draft.add(Answered(Outcome(outcomes[0]) if outcomes else Outcome.COMPLETED))


def renew(draft: Draft, step: str) -> None:
    if step in draft.state.flights:
        draft.add(LeaseRenewed(step))


def settle(draft: Draft, policy: Limits, settled: StepSettled) -> None:
    before = draft.state
    draft.add(settled)
    ceilings.note_overshoot(draft, policy, before)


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


def reconcile_grants(draft: Draft, request: str, answered: Collection[Call], results: Mapping[str, str]) -> None:
    """Learns from a request what became of earlier grants.

    The `answered` calls have run, and can no longer be claimed. If the request was sent before, its reply is taken to
    be lost, with calls that never ran. That can be wrong, so it is believed only a few times, and put right if their
    results come after all. `results`, by call id, are kept because no later request will show them.
    """
    state = draft.state
    waiting = {key: grant.event for key, grant in state.grants.items() if grant.status == "waiting"}
    ran: dict[str, str] = {}
    for call in answered:
        same_id = {key: each for key, each in waiting.items() if each.call_id in (calls.call_key(call.id), "")}
        # With a reused id, a lost call differs from the one answered here only in its arguments.
        fitting = (
            key for key, each in same_id.items() if each.request != request or each.fingerprint == call.fingerprint
        )
        if key := next(fitting, None):
            ran[waiting.pop(key).grant] = results.get(call.id, "")
        elif released := state.released.get(calls.call_key(call.id) + call.fingerprint):
            draft.add(replace(released, grant=f"{released.grant}.ran", recounted=True))
    if ran:
        draft.add(ResultsSeen(list(ran), ran if any(ran.values()) else None))
    lost = [key for key, granted in waiting.items() if granted.request == request]
    if lost and state.resends.get(request, 0) < MAX_RESENDS:
        draft.add(GrantsReleased(lost, request))
