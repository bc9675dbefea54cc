"""An agent's latest calls, each with a status that says what its result added."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from runbrake.core.loops.sketches import CallSketch, ResultSketch, alike, one_apart, same_dead_end

WINDOW = 128
"""How many calls are remembered."""
POLL_WAIT = 5.0
"""A repeat is a poll if so many seconds were spent, in a tool or in the agent, since the call that it repeats."""
SHORT_WAIT = 1.0
"""A wait of so many seconds may be a quick poll's, or only a slow tool's."""
MODEL_LATENCY = 10.0
"""Where no model is seen, so many seconds of each pause between calls are put down to it."""
_LOOKUP_WORDS = 3
"""Arguments of so few words are a name or a key, and resemble any others of their kind."""


class Status(Enum):
    """What a call's result added. The last three are evidence of a stall, from the strongest to the weakest."""

    PENDING = auto()
    """Its result has not come."""
    REFUSED = auto()
    NEW = auto()
    """It made progress: it worked, and it is a new call or has a new result."""
    SETBACK = auto()
    """It met an error or an empty answer that was not seen before. That is no progress, and no repetition either."""
    POLL = auto()
    """It got the same answer after a wait, which is likewise neither."""
    STALE = auto()
    """It is the same call with the same result, or another call whose error, empty answer or content was seen."""
    RETRY = auto()
    """It would be stale, but it is an error after a wait or in a batch, or a miss in what may be a batch."""
    UNCERTAIN = auto()
    """It would be stale, but it is a miss in a batch that also has hits, or it may be a quick poll."""


class Entry(NamedTuple):
    """One call in the window."""

    key: str
    """The grant or the reply by which its result is matched to it."""
    tool: str
    """This is empty for a reply with no call, whose result is the user's next message."""
    call: CallSketch
    step: int
    """The step that asked for it. This is 0 at a tool endpoint, where no model is seen."""
    turn: int
    """What a stall is counted in: the step or, where no model is seen, the call's own number."""
    at: float
    status: Status
    result: ResultSketch | None = None
    took: float = 0.0
    """The seconds from the call to its result."""
    first_seen: int = 0
    """The turn on which its result was first seen."""
    is_repeat: bool = False
    """It was this very call that got the result before."""


class CallWindow(NamedTuple):
    """The latest calls, oldest first. Each change returns a new window, so that states can share one."""

    entries: tuple[Entry, ...] = ()

    def turn_of(self, step: int) -> int:
        """Return the turn of a call that is asked for next, in this step."""
        if step:
            return step
        return self.entries[-1].turn + 1 if self.entries else 1

    def asked(self, key: str, tool: str, sketch: CallSketch, step: int, at: float, refused: bool) -> "CallWindow":
        status = Status.REFUSED if refused else Status.PENDING
        entry = Entry(key, tool, sketch, step, self.turn_of(step), at, status)
        return CallWindow((*self.entries, entry)[-WINDOW:])

    def answered(self, key: str, result: ResultSketch, at: float) -> "CallWindow":
        """Give a pending call its result, and with that its status."""
        for index in reversed(range(len(self.entries))):
            entry = self.entries[index]
            if entry.key == key and entry.status is Status.PENDING:
                earlier = self.entries[:index]
                entry = entry._replace(result=result, took=max(0.0, at - entry.at))
                return CallWindow((*earlier, _classified(earlier, entry, result), *self.entries[index + 1 :]))
        return self

    def without(self, key: str) -> "CallWindow":
        return CallWindow(tuple(entry for entry in self.entries if entry.key != key))


def waited(since: Sequence[Entry], step: int, now: float) -> float:
    """Return the longest wait from the first of these calls until now. Time spent in the model is not waiting."""
    longest = max(entry.took for entry in since)
    if step:
        return longest
    # At a tool endpoint, an agent's sleep shows only as a pause that is longer than a model would take.
    return max(longest, now - since[0].at - MODEL_LATENCY * len(since))


def _classified(earlier: Sequence[Entry], entry: Entry, result: ResultSketch) -> Entry:
    index = _find_precedent(earlier, entry, result)
    if index is None:
        status = Status.SETBACK if result.dead_end else Status.NEW
        return entry._replace(status=status, first_seen=entry.turn)
    precedent = earlier[index]
    return entry._replace(
        status=_status_of_a_known_result(earlier, index, entry, result),
        first_seen=precedent.first_seen,
        is_repeat=precedent.call.same == entry.call.same,
    )


def _find_precedent(earlier: Sequence[Entry], entry: Entry, result: ResultSketch) -> int | None:
    """Return the index of the latest call that already told the agent this, and by preference of the same call."""
    found = None
    for index in reversed(range(len(earlier))):
        other = earlier[index]
        # The model had not read the result of a call in the same turn.
        if other.tool != entry.tool or other.result is None or other.turn == entry.turn:
            continue
        if other.call.same == entry.call.same:
            # An editor shows the change with its surroundings, which can differ though the change is the same.
            both_show_the_call = result.shows_call and other.result.shows_call
            if other.result.gist == result.gist or both_show_the_call:
                return index
        if found is None and _told_the_same(other.call, other.result, entry, result):
            found = index
    return found


def _told_the_same(other_call: CallSketch, other_result: ResultSketch, entry: Entry, result: ResultSketch) -> bool:
    """Tell whether another call's result makes this one old news."""
    same_result = other_result.gist == result.gist
    if not entry.tool:
        # What a user says is not the outcome of a reply, unless it is the very same complaint.
        return same_result and result.error
    if result.dead_end:
        # The pages of a log may all mention the same errors.
        is_paging = result.page and not same_result and other_call.words == entry.call.words
        return not is_paging and same_dead_end(other_result, result)
    return same_result and result.content and alike(other_call, entry.call)


def _status_of_a_known_result(earlier: Sequence[Entry], index: int, entry: Entry, result: ResultSketch) -> Status:
    """Decide how much to hold against a call whose result was already seen, at `index`."""
    precedent = earlier[index]
    wait = max(entry.took, waited(earlier[index:], entry.step, entry.at))
    same_but_for_numbers = precedent.call.words == entry.call.words

    # After a wait, the agent had reason to hope for another answer.
    if wait >= POLL_WAIT and result.error:
        return Status.RETRY
    if wait >= POLL_WAIT and same_but_for_numbers:
        return Status.POLL
    if wait >= SHORT_WAIT and same_but_for_numbers and not result.error:
        return Status.UNCERTAIN
    if precedent.call.same == entry.call.same:
        return Status.STALE

    # A different call may be the next item of a batch, where some misses are to be expected.
    if _has_hits(earlier, entry, result):
        if result.error and not result.empty:
            return Status.RETRY
        return Status.UNCERTAIN
    both_are_one_word = len(entry.call.words) == len(precedent.call.words) == 1
    if result.empty and (same_but_for_numbers or both_are_one_word):
        return Status.RETRY
    return Status.STALE


def _has_hits(earlier: Sequence[Entry], entry: Entry, result: ResultSketch) -> bool:
    """Tell whether calls of this kind have also worked, as they do in a batch."""
    call = entry.call
    hits = (
        other.call
        for other in earlier
        if other.status is Status.NEW and other.tool == entry.tool and other.result and other.result.gist != result.gist
    )
    if not result.empty:
        return any(one_apart(hit, call) for hit in hits)
    return any(_are_lookups(hit, call) or alike(hit, call) for hit in hits)


def _are_lookups(one: CallSketch, other: CallSketch) -> bool:
    return len(one.words) <= _LOOKUP_WORDS and len(other.words) <= _LOOKUP_WORDS
