"""`loops.identical`: the same tool with the same arguments, whatever the results."""

from itertools import takewhile

from runbrake.config.policy import Identical, Policy
from runbrake.core.entries import LoopScope
from runbrake.core.state import State
from runbrake.core.types import Code, Finding


def _rule(policy: Policy, tool: str) -> Identical | None:
    return None if policy.tool(tool).repeatable else policy.loops.identical


def could_refuse(policy: Policy, tool: str) -> bool:
    rule = _rule(policy, tool)
    return bool(rule and (rule.refuse_at or rule.stop_at))


def judge(policy: Policy, state: State, tool: str, fingerprint: str, scope: LoopScope) -> Finding | None:
    if not (rule := _rule(policy, tool)):
        return None
    if rule.within == "streak":
        attempt = 1 + sum(1 for _ in takewhile(fingerprint.__eq__, reversed(state.recent.get(scope, ()))))
    else:
        attempt = 1 + state.history_of(fingerprint, scope.agent).attempts
    reason = f"this is attempt {attempt}{' in a row' if rule.within == 'streak' else ''} with the same arguments"
    if rule.stop_at and attempt >= rule.stop_at:
        return Finding("stop", Code.REPEATED_CALL, reason, rule.stop_at, attempt)
    if rule.refuse_at and attempt >= rule.refuse_at:
        return Finding("refuse", Code.REPEATED_CALL, f"{reason} (limit {rule.refuse_at - 1})", rule.refuse_at, attempt)
    if rule.notice_at and attempt >= rule.notice_at:
        last = rule.refuse_at or rule.stop_at
        return Finding("notice", Code.REPEATED_CALL, f"{reason} (limit {last - 1})" if last else reason)
    return None
