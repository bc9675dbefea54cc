"""`mode: shadow`: the enforcing code runs on a copy of the state, and only what it would have done is kept."""

from collections.abc import Callable
from typing import TypeVar

from runbrake.config.policy import Policy
from runbrake.core import events as ev
from runbrake.core.faults import Fault
from runbrake.core.transaction import Transaction

T = TypeVar("T")


def observe(transaction: Transaction, policy: Policy, decision: Callable[[Transaction, Policy], T]) -> T | None:
    """Call it before the real decision. It returns the enforcing one, if there is any to make."""
    if transaction.state.shadow_stop or not (policy.watched or any(counter.shadow for counter in transaction.levels)):
        return None  # after a stop, the trajectory would have done nothing more
    result, found = _try(_enforcing(transaction), policy.watched or policy, decision)
    _, real = _try(transaction.trial(), policy, decision) if found else (None, [])
    for event in found:
        if event not in real:
            transaction.add(event)
    return result


def _enforcing(transaction: Transaction) -> Transaction:
    state = transaction.state.fork()
    state.refusals += state.shadow_refusals
    levels = {counter._replace(shadow=False): level for counter, level in transaction.levels.items()}
    return Transaction(state, transaction.now, levels, may_lapse=False)


def _try(
    trial: Transaction, policy: Policy, decision: Callable[[Transaction, Policy], T]
) -> tuple[T | None, list[ev.Shadowed]]:
    try:
        return decision(trial, policy), acts_in(trial.events)
    except Fault as fault:
        return None, [ev.Shadowed("refuse", fault.cause.code, fault.problem)]


def acts_in(events: list[ev.Event]) -> list[ev.Shadowed]:
    """The notices, refusals and stops among a decision's events. The refusal that ends a trajectory is its stop."""
    acts: list[ev.Shadowed] = []
    for event in events:
        if isinstance(event, ev.Stopped):
            tools = [act.tool for act in acts if act.action == "refuse"]
            return [ev.Shadowed("stop", event.outcome, event.reason, "".join(tools[-1:]))]
        if isinstance(event, ev.CallRefused):
            acts.append(ev.Shadowed("refuse", event.code, event.evidence, event.tool, event.counts))
        elif isinstance(event, ev.CallGranted | ev.Replied) and event.notice:
            acts.append(ev.Shadowed("notice", event.notice, event.evidence, getattr(event, "tool", "")))
        elif isinstance(event, ev.Critiqued) and event.revises:
            acts.append(ev.Shadowed("refuse", "critique_failed", "; ".join(event.reasons)))
    return acts
