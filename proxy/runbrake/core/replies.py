"""Judges a model's reply: its calls or, if it has none, its text. A reply may also end the task."""

from collections.abc import Sequence
from typing import NamedTuple

from runbrake.config.policy import Policy
from runbrake.core import calls, limits, wording
from runbrake.core.events import Answered, Replied, Stopped
from runbrake.core.transaction import MustWait, Transaction
from runbrake.core.types import Call, Outcome


class Said(NamedTuple):
    calls: Sequence[Call]
    text: str
    final: bool
    """The model ended its turn, and did not set out on an action."""
    is_step: bool = True


def as_a_call(text: str) -> Call:
    return Call("", "", text.strip())


def judge(
    transaction: Transaction, policy: Policy, said: Said, source: calls.Source
) -> list[calls.Verdict] | Stopped | MustWait:
    """A reply with no call has no verdict, unless that is a notice."""
    if said.calls or not said.is_step:
        return calls.judge(transaction, policy, said.calls, source)
    call = as_a_call(said.text)
    sketch = source.sketch(call)
    finding = calls.stall(transaction, policy, "", sketch, source.scope)
    if finding and finding.action == "stop":
        return limits.stop(transaction, Stopped(Outcome.NO_PROGRESS, finding.limit, finding.used, finding.reason))
    notice, evidence = (finding.code, finding.reason) if finding else ("", "")
    transaction.add(Replied(source.key, call.fingerprint, sketch, source.agent, notice, evidence))
    return [calls.Verdict(notice=wording.reply_notice(evidence))] if finding and policy.edit_history else []


def note_ending(
    transaction: Transaction,
    policy: Policy,
    said: Said,
    verdicts: Sequence[calls.Verdict],
    agent: str,
    outcome: Outcome = Outcome.COMPLETED,
) -> Outcome | None:
    """The main agent ends the task with an answer that has no call, or with a call of one of `finish_tools`."""
    if agent or not said.is_step or transaction.state.stop:
        return None
    granted = [call.tool for call, verdict in zip(said.calls, verdicts, strict=False) if not verdict.code]
    named = [Outcome(policy.finish_tools[tool]) for tool in granted if tool in policy.finish_tools]
    if not named and (said.calls or not said.final):
        return None
    transaction.add(answered := Answered(named[0] if named and named[0] is not Outcome.COMPLETED else outcome))
    return answered.outcome
