"""Actions that an agent's model writes as text, as in ReAct. Their observations are user messages."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from runbrake.config.actions import JSON, REACT, TextActions
from runbrake.core.types import MAX_EXCERPT, Call
from runbrake.formats.documents import Json, as_text, canonical, canonical_text, loads
from runbrake.history.conversation import Conversation

MAX_OBJECTS = 1000
"""The bound on the places in one text at which JSON is tried."""
_FINISHING_ACTIONS = ("finish", "final answer", "final_answer")
"""Agents give their answer as an action with one of these names, which is no call of a tool."""
_ARGUMENT_KEYS = ("action_input", "arguments", "args", "parameters")
_REACT_LABEL = re.compile(r"\b(Thought|Action)[ \d]*:")
_REACT_ANSWER = "Final Answer:"
_decode = json.JSONDecoder().raw_decode


class _Action(NamedTuple):
    """A call, and where it stands in its text."""

    call: Call
    start: int
    end: int


class Actions(NamedTuple):
    """Reads actions out of text, by a policy's `text_actions`."""

    rule: TextActions

    def calls(self, reply: str) -> list[Call]:
        """Return the calls that a reply asks for. An action that is quoted in its final answer is not one."""
        if self.rule == REACT:
            reply = reply.partition(_REACT_ANSWER)[0]
        return [action.call for action in self._find(reply) if action.call.name.lower() not in _FINISHING_ACTIONS]

    def is_botched(self, reply: str) -> bool:
        """Tell whether a reply set out on an action and wrote none, so that its agent will answer with an error."""
        if self.rule != REACT or not _REACT_LABEL.search(reply):
            return False
        return _REACT_ANSWER not in reply and not any(self._find(reply))

    def earlier_result(self, conversation: Conversation, call: Call) -> str | None:
        """Return what followed the latest action with the same tool and arguments."""
        last = len(conversation) - 1
        for at in reversed(range(len(conversation))):
            text = conversation.text(at)
            actions = list(self._find(text))
            same = [action for action in actions if action.call.fingerprint == call.fingerprint]
            if not same:
                continue
            if at == last:
                # In a scratchpad, the result is the text up to the next action.
                start = same[-1].end
                end = next((action.start for action in actions if action.start >= start), len(text))
                return text[start:end][: 2 * MAX_EXCERPT].strip()
            if conversation.role(at) == "assistant":
                return conversation.text(at + 1)
        return None

    def _find(self, text: str) -> Iterator[_Action]:
        if self.rule == JSON:
            yield from _json_actions(text)
            return
        for match in self.rule.pattern.finditer(text):
            tool = (match["tool"] or "").strip()
            if tool:
                arguments = canonical_text((match["args"] or "").strip())
                yield _Action(Call("", tool, arguments, (_input_of(match),), "text"), match.start(), match.end())


def _input_of(match: re.Match[str]) -> str:
    """Return what an agent gives to the tool: the text, without the brackets of `Search[cats]` or its quotes."""
    text = (match["args"] or "").strip()
    follows_the_name = match.start("args") <= match.end("tool") + len("`")
    if follows_the_name and text[:1] + text[-1:] in ("[]", "()"):
        text = text[1:-1].strip()
    if text.startswith('"'):
        with suppress(ValueError):
            return as_text(loads(text))
    return text


def objects_in(text: str) -> Iterator[tuple[Json, int, int]]:
    """Yield each outermost JSON object in a text, with its start and its end."""
    end = 0
    for match in islice(JSON.pattern.finditer(text), MAX_OBJECTS):
        start = match.start()
        if start < end:
            continue
        try:
            found, end = _decode(text, start)
        except (ValueError, RecursionError):
            continue
        yield found, start, end


def _json_actions(text: str) -> Iterator[_Action]:
    for found, start, end in objects_in(text):
        arguments = [found[key] for key in _ARGUMENT_KEYS if key in found]
        tool = as_text(found.get("action"))
        # Plenty of ordinary data has a `name`, so that names a tool only beside arguments.
        if not tool and arguments:
            tool = as_text(found.get("name") or found.get("tool"))
        if tool:
            given = arguments[0] if arguments else {}
            # With no key for them, the arguments stand beside the action's name.
            sent = given if arguments else found
            text = sent if isinstance(sent, str) else canonical(sent)
            yield _Action(Call("", tool, canonical(given), (text,), "text"), start, end)
