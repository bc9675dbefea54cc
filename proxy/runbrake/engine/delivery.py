"""The commands that go with the delivery of a reply, apart from writing it."""

from functools import partial

from runbrake.core.events import Stopped
from runbrake.core.types import Outcome
from runbrake.engine import commands as do
from runbrake.engine import judgement
from runbrake.engine.commands import Command, Labels
from runbrake.engine.judgement import Received
from runbrake.engine.results import Deliver


def question(received: Received) -> do.AskCritic:
    return do.AskCritic(received.admitted.policy.as_configured, received.draft or "", received.withheld)


def before_writing(received: Received, result: Deliver, stop: Stopped | None) -> list[Command]:
    """`stop` is the one that the reply wraps up after, if it does."""
    policy = received.admitted.policy
    commands: list[Command] = []
    if policy.stands_in_for and received.draft is not None and not result.shadow_has_stopped:
        note = partial(judgement.note_review_in_shadow, received=received)
        commands.append(do.AskCriticLater(question(received), note))
    # The agent's next request may follow the last byte at once, so inference is told first.
    if result.seen:
        commands.append(do.OfferTurn(result.seen, received.request.granted_calls(policy, result.round, result.seen)))
    labels = _labels(received, result, stop)
    if labels != Labels():
        commands.append(do.Label(labels))
    return commands


def _labels(received: Received, result: Deliver, stop: Stopped | None) -> Labels:
    if stop:
        return Labels(outcome=stop.outcome)
    verdict = received.review.verdict if received.review else None
    if result.ending in (Outcome.CRITIQUE_FAILED, Outcome.NO_PROGRESS):
        return Labels(outcome=result.ending, critique=verdict)
    return Labels(ending=result.ending, critique=verdict)
