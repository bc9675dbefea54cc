"""Actions that an agent's model writes as text, as in ReAct. Their observations are user messages."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from runbrake.core.terms import MAX_EXCERPT, Call
from runbrake.wire.conversation import Conversation
from runbrake.wire.documents import canonical_text

_ANSWERS = ("finish", "final answer", "final_answer")


class Actions(NamedTuple):
    pattern: re.Pattern[str]

    def _matches(self, text: str) -> Iterator[tuple[Call, re.Match[str]]]:
        for match in self.pattern.finditer(text):
            tool = (match["tool"] or "").strip()
            if tool and tool.lower() not in _ANSWERS:
                yield Call("", tool, canonical_text((match["args"] or "").strip())), match

    def calls(self, text: str) -> list[Call]:
        return [call for call, _ in self._matches(text)]

    def answered(self, conversation: Conversation) -> list[Call]:
        """The actions of the last turn, if a message follows it."""
        turn = conversation.last_turn
        return [] if turn in (None, len(conversation) - 1) else self.calls(conversation.text(turn))

    def earlier_result(self, conversation: Conversation, call: Call) -> str | None:
        """What follows the latest such action: the next message or, in a scratchpad, the next text."""
        for at in reversed(range(len(conversation))):
            text = conversation.text(at)
            ends = [match.end() for each, match in self._matches(text) if each.fingerprint == call.fingerprint]
            if ends and conversation.role(at) == "assistant" and at + 1 < len(conversation):
                return conversation.text(at + 1)
            if ends and at == len(conversation) - 1:
                following = self.pattern.search(text, ends[-1])
                return text[ends[-1] : following.start() if following else None][: 2 * MAX_EXCERPT].strip()
        return None
