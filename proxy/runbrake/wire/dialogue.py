"""The decisions about one model request: what its model must read, and what becomes of each reply."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

from runbrake.config.policy import Policy
from runbrake.core import calls, replies, results, wording
from runbrake.core.draft import Draft, Wait
from runbrake.core.events import Stopped
from runbrake.core.faults import Cause, Fault
from runbrake.core.terms import Call
from runbrake.wire import amendments, history, reading, truncation
from runbrake.wire.base import Reply
from runbrake.wire.conversation import Conversation
from runbrake.wire.prompt import Prompt
from runbrake.wire.text_actions import Actions


class Dialogue:
    def __init__(
        self, conversation: Conversation, source: calls.Source, redact: Callable[[str], str], is_step: bool
    ) -> None:
        self.conversation = conversation
        self.wire = conversation.wire
        self.withheld: list[history.Round] = []
        self._source, self._redact, self._is_step = source, redact, is_step
        self._parent_results: dict[str, str] = {}
        """By fingerprint: the request holds them, and not the calls that they answer."""

    def actions(self, policy: Policy) -> Actions | None:
        """A title or a summary may quote an action, and makes none."""
        return Actions(rule) if (rule := policy.text_actions) and self._is_step else None

    @cached_property
    def _offered(self) -> set[str] | None:
        return self.wire.offered(self.conversation.body)

    def must_hold(self, policy: Policy, name: str) -> bool:
        is_unknown = policy.unknown_tool and calls.is_unknown(policy, name, self._offered)
        return bool(is_unknown) or calls.could_refuse(policy, Call("", name, "").tool)

    def take_in(self, draft: Draft, policy: Policy, currency: str) -> None:
        """Records what is new in the request."""
        conversation, source, actions = self.conversation, self._source, self.actions(policy)
        answers = reading.answers(conversation, actions)
        returned = [answer.returned for answer in answers]
        if conversation.parent:
            texts = {answer.call.id: answer.text or "" for answer in answers}
            waiting = (grant.event for grant in draft.state.grants.values())
            self._parent_results = {each.fingerprint: texts[each.call_id] for each in waiting if each.call_id in texts}
            returned = [each._replace(kept=source.quote(texts[each.call.id])) for each in returned]
        results.reconcile(draft, source.request, returned, source.agent)
        notice = self._truncation_notice(draft, policy) if self._is_step else ""
        amendments.record(draft, policy, conversation, answers, notice)
        if (
            policy.announce
            and policy.edit_history
            and self._is_step
            and (text := wording.announcement(policy, currency))
        ):
            history.announce(draft, conversation, text, may_be_a_pad=bool(actions))

    def _truncation_notice(self, draft: Draft, policy: Policy) -> str:
        dropped = truncation.note_request(draft, self.conversation)
        if not (dropped and policy.on_truncation == "notice" and policy.edit_history):
            return ""
        earlier = [edit for edit in draft.state.amendments.values() if edit.notice]
        return "" if amendments.locate(self.conversation, earlier) else wording.truncated()

    def prompt(self, draft: Draft, policy: Policy) -> Prompt:
        if (loophole := self.wire.unenforceable(self.conversation.body)) and calls.guards_tools(policy):
            raise Fault(
                Cause.UNENFORCEABLE, f"policy {policy.name!r} has tool rules, which cannot hold with {loophole}"
            )
        return history.restore(self.conversation, draft.state, self.withheld)

    def read(self, policy: Policy, reply: Reply) -> replies.Said:
        return reading.said(
            self.wire.calls(reply.turn), self.wire.text(reply.turn), reply.final, self.actions(policy), self._is_step
        )

    def judge(
        self,
        draft: Draft,
        policy: Policy,
        reply: Reply,
        said: replies.Said,
        key: str,
        shown: history.Shown,
        can_wait: bool,
    ) -> history.Round | Stopped | Wait:
        as_text = not self.wire.calls_in(reply.turn)
        source = replace(
            self._source,
            key=key,
            earlier_result=partial(self._earlier_result, self.actions(policy) if as_text else None),
            can_wait=can_wait,
            together=as_text,
            offered=self._offered if policy.unknown_tool and not as_text else None,
        )
        verdicts = replies.judge(draft, policy, said, source)
        if not isinstance(verdicts, list):
            return verdicts
        judged = history.Round(self.wire.as_history(self.conversation.body, reply.turn), verdicts, reply.id, as_text)
        if not judged.all_refused:
            history.record(draft, self.conversation, self.withheld, judged, shown)
            if self._is_step:
                truncation.note_reply(
                    draft, self.conversation, history.as_delivered(self.wire, self.withheld, judged, shown)
                )
            replies.note_ending(draft, policy, said, verdicts, source.agent)
        return judged

    def _earlier_result(self, actions: Actions | None, call: Call) -> str | None:
        conversation = self.conversation
        result = actions.earlier_result(conversation, call) if actions else conversation.earlier_result(call)
        result = self._parent_results.get(call.fingerprint, result)
        return result and self._redact(result)
