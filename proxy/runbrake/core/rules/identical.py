"""`loops.identical`: the same tool with the same arguments, whatever the results."""

from runbrake.config.policy import Identical, Policy
from runbrake.core.rules.case import Case, Outlook
from runbrake.core.types import Call, Code, Finding


def guards_replies(policy: Policy) -> bool:
    return policy.loops.identical is not None


def could_refuse(outlook: Outlook, call: Call) -> bool:
    ladder = _ladder_for(outlook.policy, call)
    return bool(ladder and (ladder.refuse_at or ladder.stop_at))


def check(case: Case) -> Finding | None:
    ladder = _ladder_for(case.policy, case.call)
    if not ladder or case.matched.finishes:
        return None
    if ladder.within == "streak":
        attempt = 1 + _attempts_in_a_row(case)
        reason = f"this is attempt {attempt} in a row with the same arguments"
    else:
        attempt = 1 + case.transaction.state.loops.history_of(case.call.fingerprint, case.source.agent).attempts
        reason = f"this is attempt {attempt} with the same arguments"

    if ladder.stop_at and attempt >= ladder.stop_at:
        return Finding("stop", Code.REPEATED_CALL, reason, ladder.stop_at, attempt)
    first_barred = ladder.refuse_at or ladder.stop_at
    if first_barred:
        reason += f" (limit {first_barred - 1})"
    if ladder.refuse_at and attempt >= ladder.refuse_at:
        return Finding("refuse", Code.REPEATED_CALL, reason, ladder.refuse_at, attempt)
    if ladder.notice_at and attempt >= ladder.notice_at:
        return Finding("notice", Code.REPEATED_CALL, reason)
    return None


def _ladder_for(policy: Policy, call: Call) -> Identical | None:
    if policy.loops.identical and not policy.tool(call.tool).repeatable:
        return policy.loops.identical
    return None


def _attempts_in_a_row(case: Case) -> int:
    count = 0
    for fingerprint in reversed(case.transaction.state.loops.recent.get(case.source.scope, ())):
        if fingerprint != case.call.fingerprint:
            break
        count += 1
    return count
