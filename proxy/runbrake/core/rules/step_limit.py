"""`limits.steps`: how many model calls a trajectory may make."""

from msgspec.structs import replace

from runbrake.config.policy import Policy
from runbrake.core import guardrails
from runbrake.core.events import StepAdmitted, Stopped
from runbrake.core.state.top_ups import raised
from runbrake.core.transaction import Transaction
from runbrake.core.types import Outcome


def check_step(transaction: Transaction, policy: Policy, step: StepAdmitted) -> Stopped | None:
    if not step.is_step:
        return None
    state = transaction.state
    limit = raised(policy.limits.steps, state.top_ups.added.steps)
    used = state.money.steps
    needs = used + 1 - state.gate.extra_steps
    stop = check_guardrails(transaction, policy)
    if stop or limit is None or needs <= limit:
        return stop
    if policy.pauses:
        return replace(_stop(limit, used), needs=needs)
    return _stop(limit, used)


def check_guardrails(transaction: Transaction, policy: Policy) -> Stopped | None:
    """A guardrail gives no extra step for a revision or a wrap-up."""
    for name, limits, counts in guardrails.bounds(transaction, policy, "steps"):
        if limits.steps is not None and counts.steps >= limits.steps:
            return guardrails.owed_to(name, _stop(limits.steps, counts.steps))
    return None


def _stop(limit: int, used: int) -> Stopped:
    return Stopped(Outcome.STEP_LIMIT, limit, used, f"it has used {used} of {limit} steps and needs another")
