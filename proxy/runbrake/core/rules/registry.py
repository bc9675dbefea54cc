"""The rules in their order. Whatever asks about the rules as a whole reads these two tuples."""

from collections.abc import Callable, Iterable

from runbrake.config.policy import Policy, once_a_policy
from runbrake.core import wrap_up
from runbrake.core.accounting.budgets import Counter
from runbrake.core.events import StepAdmitted, Stopped
from runbrake.core.rules import (
    ancestor_stop,
    approval,
    duration,
    frozen,
    guardrail_counts,
    identical,
    no_progress,
    retries,
    rule_budgets,
    shared_tool_budgets,
    step_limit,
    tool_budgets,
    unknown_tool,
)
from runbrake.core.rules.case import CallRule, Case, Outlook
from runbrake.core.transaction import Transaction
from runbrake.core.types import Call, Finding

CALL_RULES: tuple[CallRule, ...] = (
    unknown_tool,
    rule_budgets,
    guardrail_counts,
    tool_budgets,
    shared_tool_budgets,
    retries,
    identical,
    no_progress,
    approval,
)
"""The most severe finding decides. Of two that are equally severe, the model reads the earlier."""

StepRule = Callable[[Transaction, Policy, StepAdmitted], Stopped | None]
STEP_RULES: tuple[StepRule, ...] = (
    frozen.check_step,
    ancestor_stop.check_step,
    duration.check_step,
    guardrail_counts.check_step,
    step_limit.check_step,
    retries.check_step,
    duration.check_step_for_a_pause,
)
"""The first stop decides. The ceilings on tokens and money come after them, since they also size the call's hold."""

_SEVERITY = {"notice": 1, "ask": 2, "wait": 3, "pause": 4, "refuse": 5, "stop": 6}


def check_call(case: Case) -> Finding | None:
    """Return the finding that decides what becomes of a call."""
    worst = None
    for rule in CALL_RULES:
        finding = rule.check(case)
        if finding and (worst is None or _SEVERITY[finding.action] > _SEVERITY[worst.action]):
            worst = finding
    return worst


def check_step(transaction: Transaction, policy: Policy, step: StepAdmitted) -> Stopped | None:
    """Return the stop that keeps a model call from leaving, if there is one."""
    for rule in STEP_RULES:
        stop = rule(transaction, policy, step)
        if stop:
            return stop
    return None


def check_other_request(transaction: Transaction, policy: Policy) -> Stopped | None:
    """Return the stop that a request meets if it is no metered model call, and so counts against few limits."""
    stop = transaction.state.status.final_stop or frozen.check(transaction, policy) or ancestor_stop.check(transaction)
    return stop or duration.check(transaction, policy) or guardrail_counts.check_refusals(transaction, policy)


def check_wrap_up(transaction: Transaction, policy: Policy, step: StepAdmitted) -> Stopped | None:
    """Return the stop that keeps even a wrap-up from leaving: a freeze, an ancestor's, or a guardrail's."""
    return (
        frozen.check(transaction, policy)
        or ancestor_stop.check(transaction)
        or duration.check(transaction, policy, of_guardrails=True)
        or guardrail_counts.check_refusals(transaction, policy)
        or step_limit.check_guardrails(transaction, policy)
        or retries.check_guardrails(transaction, policy, step)
    )


def must_hold(outlook: Outlook, name: str) -> bool:
    """Say whether a streamed call with this name must be kept from the agent until it is judged."""
    # After a stop the stream goes on with the wrap-up, and by then no call may have been passed.
    if wrap_up.is_on(outlook.policy):
        return True
    call = Call("", name, "")
    return any(rule.could_refuse(outlook, call) for rule in CALL_RULES)


def guards_replies(policy: Policy, counters: Iterable[Counter] = ()) -> bool:
    """Say whether the policy, or one of these shared budgets, depends on reading the calls in a model's reply."""
    return _guards_replies(policy) or bool(shared_tool_budgets.enforced(counters))


@once_a_policy
def _guards_replies(policy: Policy) -> bool:
    if policy.critique or wrap_up.is_on(policy):
        return True
    return any(rule.guards_replies(policy) for rule in CALL_RULES)
