"""The decisions about one model request: what its model must read, and what becomes of each reply."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

from runbrake.config.policy import Policy
from runbrake.core import calls, critique, replies, results, steps, wording
from runbrake.core.events import Exhibit, Stopped, Witnessed
from runbrake.core.faults import Cause, Fault
from runbrake.core.rules import registry, shadow
from runbrake.core.rules.case import Outlook, Source
from runbrake.core.state import State
from runbrake.core.transaction import MustWait, Transaction
from runbrake.core.types import Call, Code, Outcome, clean
from runbrake.formats.documents import Json, loads
from runbrake.formats.reply import Reply
from runbrake.history import amendments, cleaning, critic_context, edits, reading, transcript, truncation
from runbrake.history.conversation import Conversation
from runbrake.history.prompt import Prompt
from runbrake.history.text_actions import Actions

LAST_RESULTS_BYTES = 1000
"""Of the latest results, for a wrap-up that cannot afford them whole."""


class Judged(NamedTuple):
    round: edits.Round
    ending: Outcome | None = None


class Dialogue:
    def __init__(
        self,
        conversation: Conversation,
        source: Source,
        redact: Callable[[str], str],
        is_step: bool,
        transcribes: bool,
    ) -> None:
        self.conversation = conversation
        self.wire = conversation.wire
        self.withheld: list[edits.Round] = []
        self.is_main = is_step and not source.agent
        """Only the main agent's steps start a turn, or answer the user."""
        self.wraps_up = False
        self._transcribes = transcribes and self.is_main
        self.request = source.request
        self._source, self._redact, self._is_step = source, redact, is_step
        self._answers: list[reading.Answer] = []
        self._parent_results: dict[str, str] = {}
        """By fingerprint: the request holds them, and not the calls that they answer."""

    def actions(self, policy: Policy) -> Actions | None:
        """A title or a summary may quote an action, and makes none."""
        return Actions(rule) if (rule := policy.text_actions) and self._is_step else None

    @cached_property
    def _offered(self) -> set[str] | None:
        return self.wire.offered(self.conversation.body)

    @property
    def prefill(self) -> str:
        """The start of the answer, where the agent has written that itself."""
        last = len(self.conversation) - 1
        return self.conversation.text(last) if self.conversation.last_turn == last else ""

    def must_hold(self, policy: Policy, name: str) -> bool:
        return registry.must_hold(Outlook(policy, self._offered if policy.unknown_tool else None), name)

    def must_hold_text(self, policy: Policy) -> bool:
        """Any text may turn out to be an action, or the final answer."""
        return bool((self.actions(policy) and registry.guards_replies(policy)) or (policy.critique and self.is_main))

    # The request

    def take_in(self, transaction: Transaction, policy: Policy, currency: str) -> None:
        """Records what is new in the request."""
        conversation, source, actions = self.conversation, self._source, self.actions(policy)
        if self.is_main and (spoke := reading.user_message(conversation, source.request)):
            steps.note_user(transaction, policy, spoke)
        waiting = {
            each.event.call_id: each.event
            for each in transaction.state.calls.grants.values()
            if each.status == "waiting"
        }
        answers = self._answers = reading.answers(conversation, actions, waiting)
        returned = [answer.returned for answer in answers]
        for at, answer in enumerate(answers if conversation.parent else ()):
            if granted := waiting.get(answer.call.id):
                text = self._parent_results[granted.fingerprint] = answer.text or ""
                returned[at] = returned[at]._replace(kept=source.quote(cleaning.as_read(policy, granted.tool, text)))
        results.reconcile(transaction, source.request, returned, source.agent)
        if not transaction.state.history.turns and any(rule.cleans for rule in policy.tools.values()):
            # The conversation may have begun under another id, where its results were cleaned in the same way.
            earlier = [
                each for turn in conversation.turns() for each in reading.answers_to(conversation, turn, actions)
            ]
            amendments.clean(transaction, policy, conversation, earlier)
        amendments.clean(transaction, policy, conversation, answers)
        dropped = self._is_step and truncation.note_request(transaction, conversation)
        if dropped and policy.on_truncation == "notice" and policy.edit_history:
            amendments.tell(transaction, conversation, answers, wording.truncated())
        announces = policy.announce and policy.edit_history and self._is_step
        if announces and (text := wording.announcement(policy, currency)):
            edits.announce(transaction, conversation, text, may_be_a_pad=bool(actions))

    def prompt(self, transaction: Transaction, policy: Policy) -> Prompt:
        body = self.conversation.body
        loophole = self.wire.unenforceable(body)
        if policy.critique and self.wire.cost_params(body).choices > 1:
            loophole = "several choices; ask for one"
        if loophole and registry.guards_replies(policy):
            raise Fault(Cause.UNENFORCEABLE, f"policy {policy.name!r} has rules that cannot hold with {loophole}")
        prompt = edits.restore(self.conversation, transaction.state, self.withheld)
        prompt.changes |= self.wire.without_tools(body) if self.wraps_up else {}
        return prompt

    # The wrap-up

    def start_wrap_up(self, stop: Stopped, unjudged: Reply | None) -> None:
        said = calls.Verdict(code=Code.WRAP_UP, observation=wording.wrap_up(stop.outcome, stop.reason))
        turn, reply_id = (unjudged.turn, unjudged.id) if unjudged else ({}, "")
        self.withheld.append(edits.Round(turn, [said], reply_id, as_text=True, forgotten=True))
        self.wraps_up = True

    def shorten(self, transaction: Transaction, policy: Policy) -> None:
        """Not once the model has signed a turn over the results as they are."""
        answers = [each for each in self._answers if each.call.id or each.call.name]
        if answers and len(self.withheld) == 1:
            amendments.clean(
                transaction, policy, self.conversation, answers, max(200, LAST_RESULTS_BYTES // len(answers))
            )

    def finish_wrap_up(
        self, transaction: Transaction, policy: Policy, reply: Reply, shown: edits.Shown
    ) -> edits.Round | None:
        """None if it has nothing that the agent may be given. Its calls are withheld."""
        said, own = self.read(policy, reply), self.wire.calls(reply.turn)
        if not said.text.strip() or (said.calls and not own):
            return None
        text = wording.observation(Code.WRAP_UP, "this tool", "the task was stopped", None)
        last = self._round(reply, [calls.Verdict(code=Code.WRAP_UP, observation=text)] * len(own))
        self._record(transaction, policy, last, shown)
        return last

    # The reply

    def read(self, policy: Policy, reply: Reply) -> replies.Said:
        wire = self.wire
        return reading.said(
            wire.calls(reply.turn), wire.text(reply.turn), reply.final, self.actions(policy), self._is_step
        )

    def exhibits(self, state: State, policy: Policy, *more: Json) -> list[Exhibit]:
        """What the model has read in this request."""
        messages = [loads(each) for each in edits.restore(self.conversation, state, self.withheld).messages]
        return list(critic_context.of_messages(self.wire, [*messages, *more], self.actions(policy)))

    def _round(self, reply: Reply, verdicts: Sequence[calls.Verdict]) -> edits.Round:
        turn = self.wire.as_history(self.conversation.body, reply.turn)
        return edits.Round(turn, verdicts, reply.id, as_text=not self.wire.calls_in(reply.turn))

    def judge(
        self,
        transaction: Transaction,
        policy: Policy,
        reply: Reply,
        said: replies.Said,
        key: str,
        shown: edits.Shown,
        can_wait: bool,
        review: critique.Review | None,
    ) -> Judged | Stopped | MustWait:
        as_text = not self.wire.calls_in(reply.turn)
        outcome = critique.decide(transaction, policy, review, self._source.quote) if review else Outcome.COMPLETED
        if isinstance(outcome, Stopped):
            return outcome
        if isinstance(outcome, critique.Revise):
            verdict = calls.Verdict(
                code=Code.CRITIQUE_FAILED, observation=outcome.feedback + wording.prefill(self.prefill)
            )
            return Judged(self._round(reply, [verdict] * (1 if as_text else len(said.calls))))
        source = replace(
            self._source,
            key=key,
            earlier_result=partial(self._earlier_result, policy, self.actions(policy) if as_text else None),
            can_wait=can_wait and not review,
            together=as_text,
            offered=self._offered if (policy.shadow or policy).unknown_tool and not as_text else None,
        )
        shadow.observe(transaction, policy, partial(replies.judge, said=said, source=source))
        verdicts = replies.judge(transaction, policy, said, source)
        if not isinstance(verdicts, list):
            return verdicts
        if (judged := self._round(reply, verdicts)).all_refused:
            return Judged(judged)
        self._record(transaction, policy, judged, shown)
        return Judged(judged, replies.note_ending(transaction, policy, said, verdicts, source.agent, outcome))

    def _record(self, transaction: Transaction, policy: Policy, last: edits.Round, shown: edits.Shown) -> None:
        conversation = self.conversation
        seen = edits.as_delivered(self.wire, self.withheld, last, shown)
        may_be_chained = seen.id and (
            conversation.parent or not transaction.state.history.turns or conversation.last_turn is None
        )
        if may_be_chained and (policy.shadow or policy).critique and conversation.body.get("store") is not False:
            kept = critic_context.bounded(self.exhibits(transaction.state, policy, last.turn))
            stored = tuple(Exhibit(each.kind, clean(self._redact(each.text))) for each in kept)
            transaction.add(Witnessed(clean(seen.id), clean(conversation.parent), stored))
        self.transcribe(transaction, last)
        edits.record(transaction, conversation, self.withheld, last, shown)
        if self._is_step:
            truncation.note_reply(transaction, conversation, seen)

    def transcribe(self, transaction: Transaction, last: edits.Round | Reply | None) -> None:
        """What is new in the request, the hidden turns, and the last reply."""
        if not self._transcribes:
            return
        conversation, wire, turn = self.conversation, self.wire, self.conversation.last_turn
        is_new = not (conversation.parent or (transaction.state.history.turns and turn is not None))
        messages = [conversation[at] for at in range(0 if is_new or turn is None else turn + 1, len(conversation))]
        messages += edits.hidden_messages(wire, self.withheld)
        if isinstance(last, edits.Round) and last.observations:
            messages += edits.hidden_messages(wire, [last])
        elif last:
            messages.append(last.turn)
        transaction.add(transcript.event(wire, conversation.instructions() if is_new else (), messages, self._redact))

    def _earlier_result(self, policy: Policy, actions: Actions | None, call: Call) -> str | None:
        conversation = self.conversation
        result = actions.earlier_result(conversation, call) if actions else conversation.earlier_result(call)
        result = self._parent_results.get(call.fingerprint, result)
        return result and self._redact(cleaning.as_read(policy, call.tool, result))
