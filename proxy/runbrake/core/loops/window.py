"""An agent's latest calls, each marked with what its result added."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from runbrake.core.loops.sketches import CallSketch, ResultSketch, alike, one_apart, same_dead_end

WINDOW = 128
POLL_WAIT = 5.0
"""Seconds spent in a tool or in the agent, between a call and its repeat, that make the repeat a poll."""
SHORT_WAIT = 1.0
"""A wait that may be a quick poll's or only a slow tool's."""
MODEL_LATENCY = 10.0
"""Where no model is seen, this much of each pause between calls is put down to it."""
_LOOKUP = 3
"""Arguments of so few words are a name or a key, and resemble any others of their kind."""


class Mark(Enum):
    PENDING = auto()
    REFUSED = auto()
    NEW = auto()
    """Progress: a call that worked, and that is new or has a new result."""
    SETBACK = auto()
    """An error or an emptiness that was not seen before. It is no progress, and no repetition either."""
    POLL = auto()
    """The same answer after a wait, which is likewise neither."""
    STALE = auto()
    """The same call with the same result, or another call with an error, an emptiness or a content already seen."""
    RETRY = auto()
    """It would be stale, but it is an error after a wait or in a batch, or a miss in what may be a batch."""
    DOUBTFUL = auto()
    """It would be stale, but it is a miss in a batch that also has hits, or it may be a quick poll."""


class Entry(NamedTuple):
    key: str
    tool: str
    call: CallSketch
    step: int
    turn: int
    """The step or, where no model is seen, the call's own number."""
    at: float
    mark: Mark
    result: ResultSketch | None = None
    took: float = 0.0
    first: int = 0
    """The turn on which the result was first seen."""
    repeat: bool = False
    """It was this very call that got the result before."""


class CallWindow(NamedTuple):
    entries: tuple[Entry, ...] = ()

    def turn_of(self, step: int) -> int:
        return step or (self.entries[-1].turn + 1 if self.entries else 1)

    def asked(self, key: str, tool: str, sketch: CallSketch, step: int, at: float, refused: bool) -> "CallWindow":
        entry = Entry(key, tool, sketch, step, self.turn_of(step), at, Mark.REFUSED if refused else Mark.PENDING)
        return CallWindow((*self.entries[1 - WINDOW :], entry))

    def answered(self, key: str, result: ResultSketch, at: float) -> "CallWindow":
        entries = self.entries
        for index in reversed(range(len(entries))):
            entry = entries[index]
            if entry.key == key and entry.mark is Mark.PENDING:
                entry = _marked(entries[:index], entry._replace(result=result, took=max(0.0, at - entry.at)), result)
                return CallWindow((*entries[:index], entry, *entries[index + 1 :]))
        return self

    def without(self, key: str) -> "CallWindow":
        return CallWindow(tuple(entry for entry in self.entries if entry.key != key))


def waited(since: Sequence[Entry], step: int, now: float) -> float:
    """The longest wait from the first of these calls until now. Time spent in the model is not waiting."""
    longest = max(entry.took for entry in since)
    return longest if step else max(longest, now - since[0].at - MODEL_LATENCY * len(since))


def _marked(earlier: Sequence[Entry], entry: Entry, result: ResultSketch) -> Entry:
    index = _precedent(earlier, entry, result)
    if index is None:
        return entry._replace(mark=Mark.SETBACK if result.dead_end else Mark.NEW, first=entry.turn)
    other, mark = earlier[index], _mark_again(earlier, index, entry, result)
    return entry._replace(mark=mark, first=other.first, repeat=other.call.same == entry.call.same)


def _mark_again(earlier: Sequence[Entry], index: int, entry: Entry, result: ResultSketch) -> Mark:
    other = earlier[index]
    wait = max(entry.took, waited(earlier[index:], entry.step, entry.at))
    asks_the_same = other.call.words == entry.call.words
    if wait >= POLL_WAIT and result.error:
        return Mark.RETRY
    if wait >= POLL_WAIT and asks_the_same:
        return Mark.POLL
    if wait >= SHORT_WAIT and asks_the_same and not result.error:
        return Mark.DOUBTFUL
    if other.call.same == entry.call.same:
        return Mark.STALE
    if _has_hits(earlier, entry, result):
        return Mark.RETRY if result.error and not result.empty else Mark.DOUBTFUL
    if result.empty and (asks_the_same or len(entry.call.words) == len(other.call.words) == 1):
        return Mark.RETRY
    return Mark.STALE


def _precedent(earlier: Sequence[Entry], entry: Entry, result: ResultSketch) -> int | None:
    """The latest call that already told the agent this, and by preference the same call."""
    found = None
    for index in reversed(range(len(earlier))):
        other = earlier[index]
        if other.tool != entry.tool or other.result is None or other.turn == entry.turn:
            continue
        same_result = other.result.gist == result.gist
        if other.call.same == entry.call.same and (same_result or (result.shows_call and other.result.shows_call)):
            return index
        if found is not None:
            continue
        if not entry.tool:  # what a user says is not the outcome of a reply, unless it is the very same complaint
            found = index if same_result and result.error else None
        elif result.dead_end:
            is_paging = result.page and not same_result and other.call.words == entry.call.words
            found = index if not is_paging and same_dead_end(other.result, result) else None
        elif same_result and result.content and alike(other.call, entry.call):
            found = index
    return found


def _has_hits(earlier: Sequence[Entry], entry: Entry, result: ResultSketch) -> bool:
    """Whether calls of this kind have also worked, as they do in a batch."""
    hits = (
        other.call
        for other in earlier
        if other.mark is Mark.NEW and other.tool == entry.tool and other.result and other.result.gist != result.gist
    )
    call = entry.call
    if not result.empty:
        return any(one_apart(hit, call) for hit in hits)
    return any(max(len(hit.words), len(call.words)) <= _LOOKUP or alike(hit, call) for hit in hits)
