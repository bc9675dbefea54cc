"""`mode: shadow`: the enforcing code runs on a copy of the state, and only what it would have done is kept."""

from collections.abc import Callable
from typing import TypeVar

from runbrake.config.policy import Policy
from runbrake.core import events as ev
from runbrake.core.draft import Draft
from runbrake.core.faults import Fault

T = TypeVar("T")


def observe(draft: Draft, policy: Policy, decision: Callable[[Draft, Policy], T]) -> T | None:
    """Call it before the real decision. It returns the enforcing one, if there is any to make."""
    if draft.state.shadow_stop or not (policy.watched or any(counter.shadow for counter in draft.levels)):
        return None  # after a stop, the trajectory would have done nothing more
    result, found = _try(_enforcing(draft), policy.watched or policy, decision)
    _, real = _try(draft.trial(), policy, decision) if found else (None, [])
    for event in found:
        if event not in real:
            draft.add(event)
    return result


def _enforcing(draft: Draft) -> Draft:
    state = draft.state.fork()
    state.refusals += state.shadow_refusals
    levels = {counter._replace(shadow=False): level for counter, level in draft.levels.items()}
    return Draft(state, draft.now, levels, may_lapse=False)


def _try(trial: Draft, policy: Policy, decision: Callable[[Draft, Policy], T]) -> tuple[T | None, list[ev.Shadowed]]:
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
