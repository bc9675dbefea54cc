"""Judges a model's reply: its calls or, if it has none, its text. A reply may also end the task."""

from collections.abc import Sequence

from msgspec import Struct

from runbrake.config.policy import Policy
from runbrake.core import calls, stops, wording
from runbrake.core.events import Answered, Replied, Stopped
from runbrake.core.rules import degenerate_reply, matching, no_progress
from runbrake.core.rules.case import Case, Source
from runbrake.core.transaction import Transaction
from runbrake.core.types import Call, Outcome


class Said(Struct, frozen=True):
    """What a reply says, in no format."""

    calls: Sequence[Call]
    text: str
    final: bool
    """The model ended its turn, and did not set out on an action."""
    is_step: bool = True


def as_a_call(text: str) -> Call:
    """The loop rules take a reply with no call for a call of the tool with no name."""
    return Call("", "", text.strip())


def judge(transaction: Transaction, policy: Policy, said: Said, source: Source) -> calls.Judged:
    """Return a verdict for each call. A reply with no call has no verdict, unless that is a notice."""
    if said.calls or not said.is_step:
        return calls.judge(transaction, policy, said.calls, source)

    call = as_a_call(said.text)
    sketch = source.sketch(call)
    finding = no_progress.check(
        Case(transaction, policy, source, call, 0, sketch, matching.Matched(policy.tool(call.tool)))
    )
    finding = finding or degenerate_reply.check_text(policy, said.text)
    if finding is None:
        transaction.add(Replied(source.key, call.fingerprint, sketch, source.agent))
        return []
    if finding.action == "stop":
        return stops.stop(transaction, Stopped(Outcome.NO_PROGRESS, finding.limit, finding.used, finding.reason))
    transaction.add(Replied(source.key, call.fingerprint, sketch, source.agent, finding.code, finding.reason))
    if not policy.edit_history:
        return []
    return [calls.Verdict(notice=wording.reply_notice(finding.reason))]


def note_ending(
    transaction: Transaction,
    policy: Policy,
    said: Said,
    verdicts: Sequence[calls.Verdict],
    is_main: bool,
    outcome: Outcome = Outcome.COMPLETED,
) -> Outcome | None:
    """Record and return how the reply ends the task, if it does.

    Only the main conversation ends it: with an answer that has no call, or with a granted call that finishes.
    `outcome` is what a critic made of that answer.
    """
    if not is_main or transaction.state.status.stop:
        return None
    finishes = []
    for call, verdict in zip(said.calls, verdicts, strict=False):
        ending = matching.ending(policy, call, transaction.enforces_shadow)
        if ending and not verdict.code:
            finishes.append(Outcome(ending))
    if not finishes and (said.calls or not said.final):
        return None
    if finishes and finishes[0] is not Outcome.COMPLETED:
        outcome = finishes[0]
    if not finishes and outcome is Outcome.COMPLETED and degenerate_reply.check_text(policy, said.text):
        outcome = Outcome.NO_PROGRESS
    transaction.add(Answered(outcome))
    return outcome
