"""A conversation as a critic reads it: the goal, the calls and what they returned, cut to a bound."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from runbrake.core import wording
from runbrake.core.events import Cleaning, Exhibit
from runbrake.core.state import State
from runbrake.core.state.history import MAX_WITNESSED
from runbrake.formats.base import Format
from runbrake.formats.documents import Json
from runbrake.history.cleaning import cleaned
from runbrake.history.text_actions import Actions

MAX_BYTES = 60_000
MAX_EXHIBITS = 200
_FIRST = 4
"""The goal is among the first, so these stay when there are too many, as does the user's latest message."""
_MOST = {"instructions": 4000, "call": 2000}


def of_messages(wire: Format, messages: Sequence[Json], actions: Actions | None) -> Iterator[Exhibit]:
    """A model's own words are no evidence, and a rejected draft would only sway the critic."""
    answer, acted = "", False
    for message, following in zip_longest(messages, messages[1:]):
        role, text = message.get("role"), wire.text(message)
        if role == "assistant":
            if following and wire.text((wire.results_in(following) or [following])[0]).startswith(wording.FEEDBACK):
                continue
            written = actions.calls(text) if actions else []
            calls = wire.calls(message) or written
            answer, acted = "" if calls else text, bool(written)
            yield from (Exhibit("call", f"{call.tool}({call.arguments})") for call in calls)
            continue
        results = [wire.text(result) or "(no text)" for result in wire.results_in(message)]
        yield from (Exhibit("observation", each) for each in results if not each.startswith(wording.FEEDBACK))
        if role in ("system", "developer"):
            yield Exhibit("instructions", text)
        elif role == "user" and text and not text.startswith(wording.FEEDBACK):
            yield from [Exhibit("earlier_answer", answer)] if answer else ()
            yield Exhibit("observation" if acted else "user", text)
            answer = ""


def before(state: State, parent: str) -> list[Exhibit]:
    """What the provider keeps for a request, as far as runbrake has seen it."""
    found: list[Exhibit] = []
    for _ in range(MAX_WITNESSED):
        if not (link := state.history.witnessed.get(parent)):
            break
        found[:0], parent = link.exhibits, link.parent
    return [Exhibit("instructions", "[runbrake] the start of this conversation is not shown.")] * bool(parent) + found


def bounded(exhibits: Sequence[Exhibit]) -> list[Exhibit]:
    """The longest are cut first, all to one length."""
    if (extra := len(exhibits) - MAX_EXHIBITS) > 0:
        gap = Exhibit("observation", f"[runbrake] {extra} parts of the conversation were cut here.")
        request = [each for each in exhibits[_FIRST : _FIRST + extra] if each.kind == "user"][-1:]
        exhibits = [*exhibits[:_FIRST], *request, gap, *exhibits[_FIRST + extra :]]
    room = most = MAX_BYTES
    sizes = sorted(min(len(each.text.encode("utf-8", "replace")), _MOST.get(each.kind, room)) for each in exhibits)
    for done, size in enumerate(sizes):
        if size > (most := room // (len(sizes) - done)):
            break
        room -= size
    return [
        Exhibit(each.kind, cleaned(each.text, Cleaning(min(most, _MOST.get(each.kind, most))))) for each in exhibits
    ]
