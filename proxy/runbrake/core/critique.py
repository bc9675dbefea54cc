"""The critique gate: what becomes of a draft of the final answer, once a critic has read it."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from msgspec.structs import replace

from runbrake.config.policy import Policy
from runbrake.core import pauses, stops, wording
from runbrake.core.events import Critiqued, Stopped
from runbrake.core.replies import Said
from runbrake.core.rules import matching
from runbrake.core.transaction import MustAsk, Transaction
from runbrake.core.types import Outcome


class Review(NamedTuple):
    verdict: Literal["pass", "fail", "error"]
    reasons: tuple[str, ...] = ()
    outcome: Outcome = Outcome.COMPLETED
    """What the draft is: an answer, a question to the user, or an honest "I can't"."""
    barred_by: Stopped | None = None
    """The limit that left no room for the critic's call."""


class Revise(NamedTuple):
    """The draft goes back to the model with this feedback."""

    feedback: str


def draft_in(policy: Policy, said: Said) -> str | None:
    """If the reply is a final answer, return its text and any call that completes the task, for a critic."""
    if not policy.critique:
        return None
    finishing = [call for call in said.calls if matching.ending(policy, call) == "completed"]
    is_an_answer = said.final and not said.calls
    if not finishing and not is_an_answer:
        return None
    return "\n".join([said.text, *(f"{call.tool}({call.arguments})" for call in finishing)]).strip()


def stored_reasons(review: Review, quote: Callable[[str], str]) -> tuple[str, ...]:
    # The reasons for an error are runbrake's own words, so they are stored even where excerpts are not.
    if review.verdict == "error":
        return review.reasons
    return tuple(filter(None, map(quote, review.reasons)))


def decide(
    transaction: Transaction, policy: Policy, review: Review, quote: Callable[[str], str]
) -> Outcome | Revise | Stopped | MustAsk:
    """Record the review, and say what follows from it. An outcome means that the draft is delivered."""
    rule = policy.critique
    assert rule is not None
    if review.barred_by and review.barred_by.needs:
        # The critic was never asked, and will be once a person has made room for that.
        return pauses.pause_or_stop(transaction, policy, review.barred_by)
    used = transaction.state.gate.revisions
    allowed = rule.revisions if policy.edit_history else 0
    revises = review.verdict == "fail" and used < allowed
    stored = stored_reasons(review, quote)
    transaction.add(Critiqued(review.verdict, stored, revises))
    if review.verdict == "pass":
        return review.outcome
    if revises:
        return Revise(wording.feedback(review.reasons))

    may_deliver = transaction.state.outcome is not Outcome.KILLED
    if review.verdict == "error":
        if rule.on_error == "deliver" and may_deliver:
            return Outcome.COMPLETED
        unchecked = Stopped(Outcome.CRITIQUE_FAILED, allowed, used, "its answer could not be checked", reasons=stored)
        return stops.stop(transaction, review.barred_by or unchecked)

    if rule.on_fail == "deliver" and may_deliver:
        return Outcome.CRITIQUE_FAILED
    reason = f"the critic failed its answer after {used} of {allowed} revisions"
    failed = Stopped(Outcome.CRITIQUE_FAILED, allowed, used, reason, reasons=stored)
    standing = stops.stop(transaction, failed)
    if standing is failed:
        # The agent is told the critic's reasons in full, whatever may be stored of them.
        return replace(failed, reasons=review.reasons)
    return standing
