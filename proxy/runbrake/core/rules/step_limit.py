"""`limits.steps`: how many model calls a trajectory may make."""

from runbrake.config.policy import Policy
from runbrake.core.events import StepAdmitted, Stopped
from runbrake.core.transaction import Transaction
from runbrake.core.types import Outcome


def check_step(transaction: Transaction, policy: Policy, step: StepAdmitted) -> Stopped | None:
    limit = policy.limits.steps
    used = transaction.state.money.steps
    if limit is None or not step.is_step or used < limit + transaction.state.gate.extra_steps:
        return None
    return Stopped(Outcome.STEP_LIMIT, limit, used, f"it has used {used} of {limit} steps and needs another")
