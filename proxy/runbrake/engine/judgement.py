"""The decisions on a model's reply: whether it goes to the agent, goes back to the model, or stops the trajectory."""

from collections.abc import Callable, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from runbrake.config.policy import Policy
from runbrake.core import critique, replies, stops, wording
from runbrake.core.calls import Verdict
from runbrake.core.critique import Review
from runbrake.core.events import Critiqued, HeldReply, Stopped
from runbrake.core.faults import Cause, Fault
from runbrake.core.replies import Said
from runbrake.core.rules import registry, shadow
from runbrake.core.transaction import MustAsk, MustWait, Transaction
from runbrake.core.types import Call, Code, Outcome
from runbrake.engine import parking, settlement, waiting
from runbrake.engine.halting import halted, stop_if_out_of_time
from runbrake.engine.request import ModelRequest
from runbrake.engine.results import (
    Admitted,
    AskAgain,
    Deliver,
    Halted,
    MustWaitForHolds,
    MustWaitForPerson,
    NothingToDeliver,
    Settled,
)
from runbrake.formats.documents import as_text, dumps
from runbrake.formats.reply import Reply
from runbrake.history.edits import Round, Shown

Judgement = Deliver | AskAgain | Halted | MustWaitForHolds | MustWaitForPerson


class Received(Struct, frozen=True):
    """A reply that is to be judged, with what led up to it."""

    request: ModelRequest
    admitted: Admitted
    reply: Reply
    said: Said | None
    """What it says, or None if it is not for the rules."""
    withheld: Sequence[Round]
    """The earlier rounds of this exchange."""
    shown: Shown
    has_passed: Callable[[Call], bool]
    """Says whether a call may have reached the agent already, in a stream."""
    recording: parking.Recording
    review: Review | None = None
    reviewed: Outcome | None = None
    """What the gate made of that review, once it is recorded."""
    is_parked: bool = False
    """It has waited for a person."""

    @property
    def draft(self) -> str | None:
        """The final answer that a critic must read, if the reply is one and the policy has a critic."""
        policy = self.admitted.policy
        if not self.said or not self.admitted.intake.is_main:
            return None
        draft = critique.draft_in(policy.as_configured, self.said)
        if draft == "":
            return as_text(self.reply.turn.get("refusal"))
        return draft

    @property
    def needs_a_review(self) -> bool:
        # In shadow mode the answer does not wait for its critic.
        return self.admitted.policy.critique is not None and self.draft is not None and not self.reviewed


def settle_and_judge(
    transaction: Transaction, received: Received, report: settlement.ModelCallReport
) -> Judgement | Settled | NothingToDeliver:
    """Charge the call and, where nothing has to come between, judge its reply in the same record.

    `Settled` means that the reply has yet to be judged.
    """
    admitted = received.admitted
    cut_short = settlement.settle(transaction, received.request, admitted, report)
    if cut_short:
        return cut_short
    if not received.said:
        return Deliver(Round(received.reply.turn, ()))
    if admitted.event.purpose == "wrap_up":
        return _finish_wrap_up(transaction, received, received.said)
    out_of_time = stop_if_out_of_time(transaction, admitted.policy)
    if out_of_time:
        return out_of_time
    # A shared budget shows this step's hold until its settlement is posted, so calls are judged after that.
    if received.needs_a_review or (received.said.calls and admitted.counters):
        return Settled()
    return judge(transaction, received, can_wait=True)


def settle_and_park(transaction: Transaction, received: Received, report: settlement.ModelCallReport) -> Settled:
    """Charge a call that has outlasted its client, and keep its reply for when the request is sent again."""
    cut_short = settlement.settle(transaction, received.request, received.admitted, report)
    if not cut_short:
        keep_for_a_retry(transaction, received)
    return Settled()


def keep_for_a_retry(transaction: Transaction, received: Received) -> None:
    parking.park(transaction, received.request, received.withheld, (), _held(received))


def judge(transaction: Transaction, received: Received, can_wait: bool) -> Judgement:
    """Apply the critic's review, if there is one, and then the rules."""
    if not received.is_parked:
        return _judge(transaction, received, can_wait)

    policy = received.admitted.policy
    stop = registry.check_other_request(transaction, policy)
    if stop:
        return halted(transaction, policy, stops.stop(transaction, stop))
    # One approval lets a call run once, so of two clients that wait for one reply, only the first gets it.
    key = received.admitted.event.step
    if key not in transaction.state.waits.parked:
        raise Fault(Cause.CANNOT_WAIT, "the same request came twice, and the other was given the reply; try again")
    result = _judge(transaction, received, can_wait)
    if isinstance(result, Deliver | AskAgain):
        parking.unpark(transaction, key)
    return result


def _judge(transaction: Transaction, received: Received, can_wait: bool) -> Judgement:
    request = received.request
    policy = received.admitted.policy
    said = received.said
    assert said is not None
    source = request.source(policy, received.reply, received.admitted.intake)

    outcome: Outcome | critique.Revise | Stopped | MustAsk = received.reviewed or Outcome.COMPLETED
    new_review = None if received.reviewed else received.review
    if new_review:
        outcome = critique.decide(transaction, policy, new_review, source.quote)
    if isinstance(outcome, MustAsk):
        return _park(transaction, received, outcome, reviewed=None)
    if isinstance(outcome, Stopped):
        return halted(transaction, policy, outcome)
    if isinstance(outcome, critique.Revise):
        return AskAgain(_with_feedback(received, outcome.feedback))

    # A review is recorded with this decision, so a second try after a wait would record it twice.
    step = received.admitted.event
    can_wait = can_wait and not new_review
    reasks = len(received.withheld)
    source = replace(source, key=step.step, can_wait=can_wait, reasks=reasks, traceparent=step.traceparent)
    if step.user:
        source = replace(source, user=step.user)
    verdicts = shadow.decide(transaction, policy, partial(replies.judge, said=said, source=source)).enforced
    if isinstance(verdicts, Stopped):
        return halted(transaction, policy, verdicts)
    if isinstance(verdicts, MustWait):
        return MustWaitForHolds()
    if isinstance(verdicts, MustAsk):
        return _park(transaction, received, verdicts, outcome if received.review else None)
    _check_refused_calls_are_held(received, said, verdicts)

    judged = request.as_round(received.reply, verdicts)
    # A re-ask would leave the turn's other questions unanswered, so such a turn is delivered without its calls.
    if judged.all_refused and not request.wire.awaits_the_client(judged.turn):
        return AskAgain(judged)
    seen = request.record_delivery(transaction, received.admitted, received.withheld, judged, received.shown)
    ending = replies.note_ending(transaction, policy, said, verdicts, received.admitted.intake.is_main, outcome)
    return Deliver(judged, seen, ending, shadow_has_stopped=transaction.state.shadow.stop is not None)


def _park(transaction: Transaction, received: Received, ask: MustAsk, reviewed: Outcome | None) -> MustWaitForPerson:
    held = _held(received)
    if reviewed and received.review:
        held = replace(held, verdict=received.review.verdict, outcome=reviewed)
    parking.park(transaction, received.request, received.withheld, ask.pendings, held)
    return replace(waiting.for_a_person(transaction, received.admitted.policy, ask), reviewed=reviewed)


def _held(received: Received) -> HeldReply:
    body = b""
    if received.request.may_store(dumps(received.reply.turn).decode()):
        body = received.recording.deflated()
    return HeldReply(received.admitted.event, body, received.recording.is_stream)


def _with_feedback(received: Received, feedback: str) -> Round:
    """Every call of a failed draft needs a result, and a draft with no call needs one message."""
    request = received.request
    verdict = Verdict(code=Code.CRITIQUE_FAILED, observation=feedback + wording.prefill(request.prefill()))
    calls = request.wire.calls_in(received.reply.turn)
    return request.as_round(received.reply, [verdict] * max(1, len(calls)))


def _check_refused_calls_are_held(received: Received, said: Said, verdicts: Sequence[Verdict]) -> None:
    """Fail the request if a refusal comes too late, since a client runs no call of a stream that ends in an error.

    A stream holds each call that a rule says it could refuse. But the rules cannot foresee everything, such as a cost
    that another sidecar books to the same trajectory. And a request such as one for several choices is admitted where
    no rule is on calls, although a ceiling may then refuse one that cannot be taken out of its reply.
    """
    request = received.request
    for call, verdict in zip(said.calls, verdicts, strict=False):
        if verdict.code and (received.has_passed(call) or request.wire.unenforceable(request.body)):
            problem = f"a call of {call.tool!a} is refused, and could not be kept out of this reply"
            raise Fault(Cause.UNENFORCEABLE, problem)


def note_review_in_shadow(transaction: Transaction, review: Review, received: Received) -> None:
    """Record what the gate would have made of an answer that has been delivered."""
    policy = received.admitted.policy
    quote = received.request.source(policy, received.reply, received.admitted.intake).quote

    def decide(trial: Transaction, rules: Policy) -> None:
        if rules.critique:
            critique.decide(trial, rules, review, quote)

    shadow.decide(transaction, policy, decide)
    transaction.add(Critiqued(review.verdict, critique.stored_reasons(review, quote)))


def wrap_up_request(stop: Stopped, unjudged: Reply | None) -> Round:
    """Return the round that asks the model to wrap up. `unjudged` is a reply that met the stop, and is forgotten."""
    told = Verdict(code=Code.WRAP_UP, observation=wording.wrap_up(stop.outcome, stop.reason))
    if unjudged:
        return Round(unjudged.turn, [told], unjudged.id, as_text=True, forgotten=True)
    return Round({}, [told], as_text=True, forgotten=True)


def _finish_wrap_up(transaction: Transaction, received: Received, said: Said) -> Deliver | NothingToDeliver:
    """Deliver the wrap-up's text, and withhold its calls. If there is no such text, the agent gets the stop."""
    request = received.request
    calls = request.wire.calls_in(received.reply.turn)
    has_actions_in_text = said.calls and not calls
    if not said.text.strip() or has_actions_in_text:
        return NothingToDeliver()
    text = wording.observation(Code.WRAP_UP, "this tool", "the task was stopped", None)
    last = request.as_round(received.reply, [Verdict(code=Code.WRAP_UP, observation=text)] * len(calls))
    seen = request.record_delivery(transaction, received.admitted, received.withheld, last, received.shown)
    return Deliver(last, seen)
