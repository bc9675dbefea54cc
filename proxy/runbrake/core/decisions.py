"""What a person can decide about a trajectory: to raise its limits, and to approve or deny what waits for them.

Each function adds its events, or raises a Fault that tells the person why it could not.
"""

from msgspec.structs import replace

from runbrake.config.policy import Policy
from runbrake.core import events as ev
from runbrake.core import pauses
from runbrake.core.faults import Cause, Fault
from runbrake.core.state import State
from runbrake.core.transaction import Transaction
from runbrake.core.types import LIMIT_BEHIND, MAX_NAME, Code, Outcome, clean

_OF_THE_RUN = ("steps", "duration", "tokens", "cost", "tool_calls")


def approve(transaction: Transaction, pending: str | None, note: str, actor: str) -> None:
    waiting = _undecided(transaction, pending)
    if isinstance(waiting, ev.Paused):
        limit = LIMIT_BEHIND[waiting.stop.outcome]
        raise Fault(Cause.BAD_REQUEST, f"this is a pause at `{limit}`, and no call: use `grant` to say how much more")
    transaction.add(ev.Approved(waiting.pending, note=note, actor=actor))


def deny(transaction: Transaction, pending: str | None, note: str, actor: str) -> None:
    pauses.deny(transaction, ev.Denied(_undecided(transaction, pending).pending, note=note, actor=actor))


def _undecided(transaction: Transaction, pending: str | None) -> ev.Paused | ev.ApprovalAsked:
    """Return what the person means. Without an id, that is the one thing that waits."""
    pauses.bring_up_to_date(transaction, transaction.state.status.limits)
    waits = transaction.state.waits
    if pending is None and len(waits.pending) > 1:
        ids = ", ".join(waits.pending)
        raise Fault(Cause.BAD_REQUEST, f"{len(waits.pending)} things wait, so name one in `pending`: {ids}")
    if pending is None:
        pending = next(iter(waits.pending), None) or next(reversed(waits.ended), None)
    if pending is None:
        raise Fault(Cause.CONFLICT, "nothing in this trajectory waits for a decision")
    if pending in waits.ended:
        raise Fault(Cause.CONFLICT, f"this is already decided: {_how_it_ended(waits.ended[pending])}")
    if pending not in waits.pending:
        raise Fault(Cause.NOT_FOUND, "nothing in this trajectory has waited under this id")
    return waits.pending[pending].event


def _how_it_ended(event: ev.Event) -> str:
    match event:
        case ev.Denied(timed_out=True):
            return "its time ran out, which denied it"
        case ev.Denied():
            return f"{event.actor or 'someone'} denied it"
        case ev.Approved():
            return f"{event.actor or 'someone'} approved it"
        case ev.Stopped():
            return f"the trajectory was stopped ({event.outcome})"
    return "a grant or a new config has lifted it"


def grant(transaction: Transaction, granted: ev.LimitsGranted, policy: Policy | None, pending: str | None) -> bool:
    """Add to the limits, and lift a pause or a stop that this cures. Return False if the grant has been made before.

    `policy` is the trajectory's, if the config has it. With `pending`, the grant is only for that pause, so that two
    people who answer it at once have one effect.
    """
    state = transaction.state
    earlier = state.top_ups.by_key.get(granted.key)
    if earlier == granted.amounts:
        return False
    if earlier:
        raise Fault(Cause.CONFLICT, "this Idempotency-Key was used for a grant of other amounts")
    is_known = pending in state.waits.pending or pending in state.waits.ended
    if pending and state.tree.children and not is_known:
        # A descendant's pause is in its own log. All that can be told here is whether someone has answered it.
        granted = replace(granted, answers=clean(pending[:MAX_NAME]))
    elif pending is not None and not isinstance(_undecided(transaction, pending), ev.Paused):
        raise Fault(Cause.BAD_REQUEST, "`pending` is a call, and no pause: use `approve` or `deny`")

    # The log has the limits of the sidecar that runs the trajectory, whose config may not be this process's.
    limits = state.status.limits or (policy.limits if policy else None)
    for key in _OF_THE_RUN:
        if getattr(granted.amounts, key) and getattr(limits, key, None) is None:
            raise Fault(Cause.BAD_REQUEST, f"the policy {state.status.policy!r} sets no `{key}`, so none can be added")
    _check_counts_are_set(state, granted.amounts, policy)

    trial = transaction.trial()
    trial.add(granted)
    transaction.add(replace(granted, lifts_the_stop=_is_cured(trial, granted.amounts, limits)))
    pauses.bring_up_to_date(transaction, limits)
    return True


def _check_counts_are_set(state: State, amounts: ev.Amounts, policy: Policy | None) -> None:
    """Without the policy, all that can be told is whether the run has ever asked for such a tool."""
    if policy is None:
        unknown = [name for name in amounts.tools if name not in state.totals().tools]
        if unknown:
            raise Fault(Cause.BAD_REQUEST, f"this trajectory has not asked for a tool {unknown[0]!a}")
        return
    counting = [rule for rule in policy.rules if rule.calls is not None]
    for tool in amounts.tools:
        if policy.tool(tool).calls is not None:
            continue
        problem = f"the policy {policy.name!r} sets no `calls` for the tool {tool!a}, so none can be added"
        rule = next((rule for rule in counting if rule.is_for(tool)), None)
        if rule:
            problem += f"; to raise its rule {rule.name!r}, name that in `rules`"
        raise Fault(Cause.BAD_REQUEST, problem)
    for name in amounts.rules.keys() - {rule.name for rule in counting}:
        raise Fault(Cause.BAD_REQUEST, f"the policy {policy.name!r} has no rule {name!a} that sets `calls`")


def _is_cured(after: Transaction, amounts: ev.Amounts, limits: pauses.Limits | None) -> bool:
    """Say whether the grant leaves room under the very limit that has stopped the run."""
    state = after.state
    stop = state.status.final_stop
    if stop is None or stop.guardrail:
        return False
    if stop.outcome is Outcome.REFUSAL_LIMIT:
        return _lets_the_call_through(state.calls.last_refusal, amounts)
    key = LIMIT_BEHIND.get(stop.outcome)
    if key is None or not getattr(amounts, key):
        return False
    branch = state.branch_this_turn(after.now)
    used = {
        "steps": state.money.steps - state.gate.extra_steps,
        "duration": state.clock.seconds(after.now),
        "tokens": branch.tokens,
        "cost": branch.cost,
    }
    return bool(used[key] < getattr(limits, key) + getattr(state.top_ups.added, key))


def _lets_the_call_through(refused: ev.CallRefused | None, amounts: ev.Amounts) -> bool:
    if refused is None or refused.code is not Code.BUDGET_EXCEEDED or refused.guardrail:
        return False
    return bool(refused.tool in amounts.tools or amounts.tool_calls or amounts.rules)
