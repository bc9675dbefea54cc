"""Actions that an agent's model writes as text, as in ReAct. Their observations are user messages."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from runbrake.config.actions import JSON, REACT, TextActions
from runbrake.core.types import MAX_EXCERPT, Call
from runbrake.formats.documents import Json, as_text, canonical, canonical_text
from runbrake.history.conversation import Conversation

MAX_OBJECTS = 1000
"""Places in one text at which JSON is tried."""
_ANSWERS = ("finish", "final answer", "final_answer")
_LABEL = re.compile(r"\b(Thought|Action)[ \d]*:")
_FINAL = "Final Answer:"
_decode = json.JSONDecoder().raw_decode


class _Action(NamedTuple):
    call: Call
    start: int
    end: int


def objects_in(text: str) -> Iterator[tuple[Json, int, int]]:
    """Each outermost JSON object, with its start and its end."""
    end = 0
    for start in (match.start() for match in islice(JSON.pattern.finditer(text), MAX_OBJECTS)):
        if start >= end:
            with suppress(ValueError, RecursionError):
                found, end = _decode(text, start)
                yield found, start, end


def _objects(text: str) -> Iterator[_Action]:
    for found, start, end in objects_in(text):
        arguments = [found[key] for key in ("action_input", "arguments", "args", "parameters") if key in found]
        tool = as_text(found.get("action")) or (arguments and as_text(found.get("name") or found.get("tool")))
        if tool:
            yield _Action(Call("", tool, canonical(arguments[0] if arguments else {})), start, end)


class Actions(NamedTuple):
    rule: TextActions

    def _all(self, text: str) -> Iterator[_Action]:
        if self.rule == JSON:
            yield from _objects(text)
            return
        for match in self.rule.pattern.finditer(text):
            if tool := (match["tool"] or "").strip():
                yield _Action(Call("", tool, canonical_text((match["args"] or "").strip())), *match.span())

    def calls(self, reply: str) -> list[Call]:
        before_the_answer = reply.partition(_FINAL)[0] if self.rule == REACT else reply
        return [each.call for each in self._all(before_the_answer) if each.call.name.lower() not in _ANSWERS]

    def is_botched(self, reply: str) -> bool:
        """For a reply with no call: it set out on an action, so its agent will answer with a parse error."""
        return self.rule == REACT and bool(_LABEL.search(reply)) and _FINAL not in reply and not any(self._all(reply))

    def earlier_result(self, conversation: Conversation, call: Call) -> str | None:
        """What follows the latest such action: the next message or, in a scratchpad, the next text."""
        for at in reversed(range(len(conversation))):
            actions = list(self._all(text := conversation.text(at)))
            ends = [each.end for each in actions if each.call.fingerprint == call.fingerprint]
            if ends and conversation.role(at) == "assistant" and at + 1 < len(conversation):
                return conversation.text(at + 1)
            if ends and at == len(conversation) - 1:
                following = next((each.start for each in actions if each.start >= ends[-1]), None)
                return text[ends[-1] : following][: 2 * MAX_EXCERPT].strip()
        return None
