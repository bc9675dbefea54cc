"""Says what a call's result added to what the agent had already seen."""

from collections.abc import Sequence
from enum import Enum, auto

from msgspec import Struct
from msgspec.structs import replace

from runbrake.core.loops.likeness import alike, objects_to_another_part, one_apart, same_message, similar_message
from runbrake.core.loops.sketches import CallSketch, ResultSketch
from runbrake.core.loops.waits import POLL_WAIT, SHORT_WAIT

MODEL_LATENCY = 10.0
"""Where no model is seen, so many seconds of each pause between calls are put down to it."""
_LOOKUP_WORDS = 3
"""Arguments of so few words are a name or a key, and resemble any others of their kind."""
_TEXTS_BESIDE_A_FOOTER = 3
"""Lines that have stood beside so many different texts may be the harness's."""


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
    NOTE = auto()
    """It is an earlier note with another number in it, which is likewise neither."""
    STALE = auto()
    """It is the same call with the same result, or another call whose error, empty answer or content was seen."""
    RETRY = auto()
    """It would be stale, but it is an error after a wait or in a batch, or a miss in what may be a batch."""
    UNCERTAIN = auto()
    """It would be stale, but it is a miss in a batch that also has hits, a quick poll, or only weakly the same."""


class Entry(Struct, frozen=True):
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
    """The seconds from the call to its result, or those that it was asked to wait."""
    first_seen: int = 0
    """The turn on which its result was first seen."""
    last_seen: int = 0
    """The turn on which its result was last seen before."""
    is_repeat: bool = False
    """It was this very call that got the result before."""


def waited(since: Sequence[Entry], step: int, now: float) -> float:
    """Return the longest wait from the first of these calls until now. Time spent in the model is not waiting."""
    longest = max(entry.took for entry in since)
    if step:
        return longest
    # At a tool endpoint, an agent's sleep shows only as a pause that is longer than a model would take.
    return max(longest, now - since[0].at - MODEL_LATENCY * len(since))


def classified(earlier: Sequence[Entry], entry: Entry, result: ResultSketch, at: float) -> Entry:
    """Return a call with its result and its status. `earlier` has the calls whose results the model had read."""
    if _rests_on_a_footer(earlier, entry.tool, result):
        result = replace(result, error=False, empty=False, content=False)
    entry = replace(entry, result=result, took=max(at - entry.at, entry.call.wait, result.waited))

    index = _find_precedent(earlier, entry, result)
    if index is None:
        return replace(entry, status=_status_of_a_new_result(earlier, entry, result), first_seen=entry.turn)
    precedent = earlier[index]
    return replace(
        entry,
        status=_status_of_a_known_result(earlier, index, entry, result),
        first_seen=precedent.first_seen,
        last_seen=precedent.turn,
        is_repeat=precedent.call.same == entry.call.same,
    )


def _rests_on_a_footer(earlier: Sequence[Entry], tool: str, result: ResultSketch) -> bool:
    """Tell whether a result's reading rests on lines that most of the tool's results have, whatever else they say."""
    if not result.grounds:
        return False
    # Most results share no line with the others, which is much quicker to see.
    line = result.grounds[0]
    if len([other for other in earlier if other.result and line in other.result.lines]) < _TEXTS_BESIDE_A_FOOTER:
        return False
    grounds = set(result.grounds)
    messages = {}
    with_the_lines = 0
    without_them = 0
    for other in earlier:
        if other.result is None:
            continue
        has_the_lines = grounds.issubset(other.result.lines)
        # Lines that stand beside another complaint may be part of it.
        if has_the_lines and (grounds.issuperset(other.result.grounds) or not other.result.dead_end):
            messages[other.result.gist] = other.result.message or other.result.gist
        if other.tool == tool:
            with_the_lines += has_the_lines
            without_them += not has_the_lines
    return len(set(messages.values())) >= _TEXTS_BESIDE_A_FOOTER and with_the_lines >= 2 * without_them


def _find_precedent(earlier: Sequence[Entry], entry: Entry, result: ResultSketch) -> int | None:
    """Return the index of the latest call that already told the agent this, and by preference of the same call."""
    found = None
    for index in reversed(range(len(earlier))):
        other = earlier[index]
        if other.tool != entry.tool or other.result is None:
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
    """Tell whether a result that is not this call's very own makes this one old news."""
    same_result = other_result.gist == result.gist
    if not entry.tool:
        # What a user says is not the outcome of a reply, unless it is the very same complaint.
        return same_result and result.error
    if not result.dead_end:
        return same_result and result.content and alike(other_call, entry.call)
    if same_result or not other_result.dead_end:
        return same_result

    # The pages of a log may all mention the same errors.
    if result.page and other_call.words == entry.call.words:
        return False
    if result.error and not result.empty and objects_to_another_part(other_call, other_result, result):
        return False
    # Fewer failed tests than ever before are news.
    if same_message(other_result, result):
        return result.figures >= other_result.figures
    # An error may have a random name in it, or a line of its own each time. If the call is the same, it is no reply to
    # anything that the model has corrected.
    is_no_correction = other_call.same == entry.call.same or not result.error
    return is_no_correction and similar_message(other_result, result)


def _status_of_a_new_result(earlier: Sequence[Entry], entry: Entry, result: ResultSketch) -> Status:
    if result.dead_end:
        return Status.SETBACK
    if entry.call.note and any(_is_the_same_note(other, entry) for other in earlier):
        return Status.NOTE
    return Status.NEW


def _is_the_same_note(other: Entry, entry: Entry) -> bool:
    return other.tool == entry.tool and other.call.note == entry.call.note and other.call.same != entry.call.same


def _status_of_a_known_result(earlier: Sequence[Entry], index: int, entry: Entry, result: ResultSketch) -> Status:
    """Decide how much to hold against a call whose result was already seen, at `index`."""
    precedent = earlier[index]
    assert precedent.result is not None
    wait = max(entry.took, waited(earlier[index:], entry.step, entry.at))
    same_but_for_numbers = precedent.call.words == entry.call.words

    # After a wait, the agent had reason to hope for another answer.
    if wait >= POLL_WAIT and result.error and not (result.weak and entry.call.wait):
        # A tool that is meant to wait may fail at once, but a long sleep is surely a poll's.
        if result.weak or entry.call.wait > POLL_WAIT:
            return Status.UNCERTAIN
        return Status.RETRY
    if wait >= POLL_WAIT and (same_but_for_numbers or entry.call.wait >= POLL_WAIT):
        return Status.POLL
    if wait >= SHORT_WAIT and same_but_for_numbers and not result.error:
        return Status.UNCERTAIN
    if precedent.call.same == entry.call.same:
        if result.error and not same_message(precedent.result, result):
            return Status.UNCERTAIN
        if entry.call.gesture and not (result.dead_end or result.content):
            return Status.UNCERTAIN
        return Status.STALE
    if result.weak:
        return Status.UNCERTAIN

    # The same error at another line may be the next one in the file, or a number in it may be a counter.
    if precedent.result.figures != result.figures:
        if one_apart(precedent.call, entry.call):
            return Status.RETRY
        return Status.UNCERTAIN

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
