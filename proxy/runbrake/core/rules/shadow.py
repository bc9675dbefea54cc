"""`mode: shadow`: the enforcing code runs on a copy of the state, and only what it would have done is kept.

No rule knows of shadow mode. In place of a policy in shadow mode, a request is given `Policy.enforced`, a stand-in with
no rule, so nothing is held or refused. Each decision that asks the rules is then made through `decide`, which also
tries the policy that it stands in for.
"""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar

from runbrake.config.policy import Policy, once_a_policy
from runbrake.core import events as ev
from runbrake.core.accounting.fitting import Allowance
from runbrake.core.faults import Fault
from runbrake.core.transaction import Transaction
from runbrake.core.types import Code

NEEDS_APPROVAL = "needs_approval"
WOULD_PAUSE = "so it would have waited for a person"
"""Nobody is asked in shadow mode, so a wait is recorded as the refusal or the stop that their silence would bring."""
_is_in_shadow = attrgetter("shadow")
T = TypeVar("T")
Decision = Callable[[Transaction, Policy], T]


class Results(NamedTuple, Generic[T]):
    enforced: T
    if_all_were_enforced: T | None
    """None if nothing is in shadow mode, or if the request would have been refused."""


def decide(
    transaction: Transaction, policy: Policy, decision: Decision[T], is_undecided: Callable[[T], bool] | None = None
) -> Results[T]:
    """Record what the policy and the budgets in shadow mode would have done, then make the real decision.

    `is_undecided` picks out a result that asks for more facts. If shadow mode gets one, the real decision waits too.
    """
    if not _has_shadow(transaction, policy):
        return Results(decision(transaction, policy), None)
    in_shadow = _observe(transaction, policy, decision)
    if in_shadow is not None and is_undecided and is_undecided(in_shadow):
        return Results(in_shadow, None)
    return Results(decision(transaction, policy), in_shadow)


def note_cut(transaction: Transaction, in_shadow: Allowance | None, output: int) -> None:
    """Record a stop if a reply was longer than a ceiling in shadow mode would have let it be."""
    if in_shadow and in_shadow.set_by and in_shadow.cap and output > in_shadow.cap:
        stop = in_shadow.set_by.stop(", which would have cut its reply short")
        transaction.add(ev.Shadowed("stop", stop.outcome, stop.reason))


def _observe(transaction: Transaction, policy: Policy, decision: Decision[T]) -> T | None:
    """Make the decision as if all were enforced, and record each act that the real decision would not share."""
    # After a stop, the trajectory would have done nothing more.
    if transaction.state.shadow.stop:
        return None
    result, acts = _try(_as_if_enforced(transaction), policy.as_configured, decision)
    if acts:
        _, real_acts = _try(transaction.trial(), policy, decision)
        for act in acts:
            if act not in real_acts:
                transaction.add(act)
    return result


def _has_shadow(transaction: Transaction, policy: Policy) -> bool:
    if _is_partly_in_shadow(policy):
        return True
    return any(map(_is_in_shadow, [*transaction.levels, *transaction.ancestry.ancestors]))


@once_a_policy
def _is_partly_in_shadow(policy: Policy) -> bool:
    has_such_guardrails = len(policy.enforced_guardrails) < len(policy.guardrails)
    return bool(policy.stands_in_for or policy.rulebook.has_shadow or has_such_guardrails)


def _as_if_enforced(transaction: Transaction) -> Transaction:
    state = transaction.state.fork()
    state.calls = state.calls.copy()
    state.calls.refusals += state.shadow.refusals
    levels = {counter._replace(shadow=False): level for counter, level in transaction.levels.items()}
    trial = Transaction(state, transaction.now, levels, may_lapse=False, ancestry=transaction.ancestry.as_if_enforced())
    trial.enforces_shadow = True
    trial.freezes = transaction.freezes
    return trial


def _try(trial: Transaction, policy: Policy, decision: Decision[T]) -> tuple[T | None, list[ev.Shadowed]]:
    try:
        result = decision(trial, policy)
    except Fault as fault:
        return None, [ev.Shadowed("refuse", fault.cause.code, fault.problem)]
    return result, acts_in(trial.events)


def acts_in(events: Sequence[ev.Event]) -> list[ev.Shadowed]:
    """List the notices, refusals and stops among a decision's events. The refusal that ends a run is its stop."""
    acts: list[ev.Shadowed] = []
    refused_tool = ""
    for event in events:
        match event:
            case ev.Stopped():
                return [ev.Shadowed("stop", event.outcome, event.reason, refused_tool)]
            case ev.Paused():
                return [ev.Shadowed("stop", event.stop.outcome, f"{event.stop.reason}, {WOULD_PAUSE}")]
            case ev.ApprovalAsked():
                acts.append(ev.Shadowed("refuse", NEEDS_APPROVAL, event.reason, event.tool))
            case ev.CallRefused():
                refused_tool = event.tool
                acts.append(ev.Shadowed("refuse", event.code, event.evidence, event.tool, event.counts))
            case ev.CallGranted() if event.notice:
                acts.append(ev.Shadowed("notice", event.notice, event.evidence, event.tool))
            case ev.Replied() if event.notice:
                acts.append(ev.Shadowed("notice", event.notice, event.evidence))
            case ev.BudgetLow():
                acts.append(ev.Shadowed("notice", Code.BUDGET_LOW, event.evidence))
            case ev.Critiqued() if event.revises:
                acts.append(ev.Shadowed("refuse", "critique_failed", "; ".join(event.reasons)))
    return acts
