"""`retries`: however many layers retry a failing upstream, only so many of their calls reach it."""

import math

from runbrake.config.policy import Limits
from runbrake.core.events import StepAdmitted, Stopped
from runbrake.core.transaction import Transaction
from runbrake.core.types import Call, Code, Finding, Outcome


def for_a_model(limits: Limits, transaction: Transaction, step: StepAdmitted) -> Stopped | None:
    upstream = step.upstream
    failures = transaction.state.failures_of("upstream", upstream).as_of(transaction.now)
    if limits.retries is None or not failures.bar(limits.retries, step.request):
        return None
    reason = (
        f"upstream {upstream!r} has failed {failures.count} times in a row, and {limits.retries} retries are allowed. "
        f"This stop lifts in {math.ceil(failures.lifts_at - transaction.now)} s"
    )
    return Stopped(Outcome.RETRY_LIMIT, limits.retries, failures.count - 1, reason, failures.lifts_at)


def for_a_tool(limits: Limits, transaction: Transaction, call: Call) -> Finding | None:
    failures = transaction.state.failures_of("tool", call.tool).as_of(transaction.now)
    if limits.retries is None or not failures.bar(limits.retries, call.fingerprint):
        return None
    reason = (
        f"it has failed {failures.count} times in a row (limit {limits.retries} retries), "
        f"and is closed for {math.ceil(failures.lifts_at - transaction.now)} s more"
    )
    return Finding("refuse", Code.TOOL_FAILED, reason, limits.retries, failures.count - 1)
