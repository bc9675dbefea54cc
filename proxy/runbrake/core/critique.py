"""The critique gate: what becomes of a draft once a critic has read it."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from msgspec.structs import replace

from runbrake.config.policy import Policy
from runbrake.core import limits, wording
from runbrake.core.events import Critiqued, Stopped
from runbrake.core.replies import Said
from runbrake.core.transaction import Transaction
from runbrake.core.types import Outcome


class Review(NamedTuple):
    verdict: Literal["pass", "fail", "error"]
    reasons: tuple[str, ...] = ()
    outcome: Outcome = Outcome.COMPLETED
    """What the draft is: an answer, a question to the user, or an honest "I can't"."""
    barred_by: Stopped | None = None
    """The limit that left no room for the critic's call."""


class Revise(NamedTuple):
    feedback: str


def draft_in(policy: Policy, said: Said) -> str | None:
    """The final answer, if the reply is one: its text, and the arguments of a tool that completes the task."""
    finishing = [call for call in said.calls if policy.finish_tools.get(call.tool) == "completed"]
    if not policy.critique or not (finishing or (said.final and not said.calls)):
        return None
    return "\n".join([said.text, *(f"{call.tool}({call.arguments})" for call in finishing)]).strip()


def stored_reasons(review: Review, quote: Callable[[str], str]) -> tuple[str, ...]:
    """Those of an error are runbrake's own words."""
    return review.reasons if review.verdict == "error" else tuple(filter(None, map(quote, review.reasons)))


def decide(
    transaction: Transaction, policy: Policy, review: Review, quote: Callable[[str], str]
) -> Outcome | Revise | Stopped:
    """An outcome means that the draft is delivered."""
    rule, used = policy.critique, transaction.state.revisions
    assert rule is not None
    fails, allowed = review.verdict == "fail", rule.revisions if policy.edit_history else 0
    stored = stored_reasons(review, quote)
    transaction.add(Critiqued(review.verdict, stored, revises=fails and used < allowed))
    if review.verdict == "pass":
        return review.outcome
    if fails and used < allowed:
        return Revise(wording.feedback(review.reasons))
    if (rule.on_fail if fails else rule.on_error) == "deliver" and transaction.state.outcome is not Outcome.KILLED:
        return Outcome.CRITIQUE_FAILED if fails else Outcome.COMPLETED
    reason = (
        f"the critic failed its answer after {used} of {allowed} revisions"
        if fails
        else "its answer could not be checked"
    )
    stop = review.barred_by or Stopped(Outcome.CRITIQUE_FAILED, allowed, used, reason, reasons=stored)
    standing = limits.stop(transaction, stop)
    return replace(stop, reasons=review.reasons) if standing is stop and fails else standing
