"""`limits.warn_at`: each conversation is told once that the steps, the money, the tokens or the time run low."""

from collections.abc import Iterator
from typing import NamedTuple

from runbrake import money
from runbrake.config.policy import Policy
from runbrake.core import guardrails
from runbrake.core.accounting import ceilings
from runbrake.core.events import BudgetLow, StepAdmitted
from runbrake.core.rules import duration
from runbrake.core.state.top_ups import raised
from runbrake.core.transaction import Transaction
from runbrake.core.types import Outcome


class _Gauge(NamedTuple):
    share: float
    text: str


def check(transaction: Transaction, policy: Policy, step: StepAdmitted) -> BudgetLow | None:
    """Return the warning that is due before this model call, if one is."""
    warn_at = policy.limits.warn_at
    for guardrail in guardrails.acting(transaction, policy):
        if guardrail.limits.warn_at is not None:
            warn_at = min(guardrail.limits.warn_at, 1 if warn_at is None else warn_at)
    # A re-ask follows a turn that the model may have signed, so the messages before that can no longer change.
    if warn_at is None or not step.is_step or step.purpose or step.reask:
        return None
    state = transaction.state
    if step.conversation in state.gate.warned or (transaction.enforces_shadow and state.shadow.has_warned):
        return None
    # A summariser would only write the notice into its summary.
    if state.conversations.role_of(step.conversation) == "side":
        return None
    fullest = max(_gauges(transaction, policy), default=None)
    # At the limit itself, the stop says it all.
    if fullest is None or not warn_at <= fullest.share < 1:
        return None
    return BudgetLow(step.conversation, f"the task has used {fullest.text}")


def _gauges(transaction: Transaction, policy: Policy) -> Iterator[_Gauge]:
    state = transaction.state
    counted = [(raised(policy.limits.steps, state.top_ups.added.steps), state.money.steps)]
    counted += [(limits.steps, counts.steps) for _, limits, counts in guardrails.bounds(transaction, policy, "steps")]
    for steps, used in counted:
        if steps:
            yield _Gauge(used / steps, f"{used} of {steps} steps (model calls)")
    for ceiling in ceilings.of_the_tree(policy, transaction):
        if ceiling.outcome is Outcome.TOKEN_LIMIT:
            text = f"{ceiling.used} of {ceiling.limit} tokens"
        else:
            text = f"{money.text(ceiling.used)} of the {money.text(ceiling.limit)} that it may cost"
        if ceiling.limit:
            yield _Gauge(ceiling.used / ceiling.limit, text)
    for span in duration.spans(transaction, policy)[:1]:
        if span.limit:
            yield _Gauge(span.used / span.limit, f"{span.used:.0f} of {span.limit:g} seconds")
