"""`loops.identical`: the same tool with the same arguments, whatever the results."""

from itertools import takewhile
from typing import Literal, NamedTuple

from runbrake.config.policy import Identical, Policy
from runbrake.core.state import State


class Repeat(NamedTuple):
    action: Literal["notice", "refuse", "stop"]
    limit: int
    attempt: int
    reason: str


def _rule(policy: Policy, tool: str) -> Identical | None:
    return None if policy.tool(tool).repeatable else policy.loops.identical


def could_refuse(policy: Policy, tool: str) -> bool:
    rule = _rule(policy, tool)
    return bool(rule and (rule.refuse_at or rule.stop_at))


def judge(policy: Policy, state: State, tool: str, fingerprint: str, agent: str, at_endpoint: bool) -> Repeat | None:
    if not (rule := _rule(policy, tool)):
        return None
    if rule.within == "streak":
        attempt = 1 + sum(
            1 for _ in takewhile(fingerprint.__eq__, reversed(state.recent.get((agent, at_endpoint), ())))
        )
    else:
        attempt = 1 + state.history_of(fingerprint, agent).attempts
    reason = f"this is attempt {attempt}{' in a row' if rule.within == 'streak' else ''} with the same arguments"
    if rule.stop_at and attempt >= rule.stop_at:
        return Repeat("stop", rule.stop_at, attempt, reason)
    if rule.refuse_at and attempt >= rule.refuse_at:
        return Repeat("refuse", rule.refuse_at, attempt, f"{reason} (limit {rule.refuse_at - 1})")
    if rule.notice_at and attempt >= rule.notice_at:
        last = rule.refuse_at or rule.stop_at
        return Repeat("notice", rule.notice_at, attempt, f"{reason} (limit {last - 1})" if last else reason)
    return None
