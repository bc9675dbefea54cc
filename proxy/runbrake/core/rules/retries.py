"""`limits.retries`: however many layers retry a failing upstream or tool, only so many of their calls reach it."""

import math

from runbrake.config.policy import Policy
from runbrake.core.events import StepAdmitted, Stopped
from runbrake.core.rules.case import Case, Outlook
from runbrake.core.transaction import Transaction
from runbrake.core.types import Call, Code, Finding, Outcome


def guards_replies(policy: Policy) -> bool:
    # A tool's failures are only seen, and only held against it, at its endpoint.
    return False


def could_refuse(outlook: Outlook, call: Call) -> bool:
    return False


def check(case: Case) -> Finding | None:
    if not case.source.at_endpoint:
        return None
    return check_tool(case.transaction, case.policy, case.call)


def check_tool(transaction: Transaction, policy: Policy, call: Call) -> Finding | None:
    retries = policy.limits.retries
    if retries is None:
        return None
    run = transaction.state.failures.of_tool(call.tool).as_of(transaction.now)
    if not run.bars(retries, call.fingerprint):
        return None
    reason = (
        f"it has failed {run.count} times in a row (limit {retries} retries), "
        f"and is closed for {math.ceil(run.lifts_at - transaction.now)} s more"
    )
    return Finding("refuse", Code.TOOL_FAILED, reason, retries, run.count - 1)


def check_step(transaction: Transaction, policy: Policy, step: StepAdmitted) -> Stopped | None:
    retries = policy.limits.retries
    if retries is None:
        return None
    run = transaction.state.failures.of_upstream(step.upstream).as_of(transaction.now)
    if not run.bars(retries, step.request):
        return None
    reason = (
        f"upstream {step.upstream!r} has failed {run.count} times in a row, and {retries} retries are allowed. "
        f"This stop lifts in {math.ceil(run.lifts_at - transaction.now)} s"
    )
    return Stopped(Outcome.RETRY_LIMIT, retries, run.count - 1, reason, until=run.lifts_at)
