"""`loops.no_progress`: steps in a row that bring back nothing new.

A stall is everything since the last call that made progress. Only a call that would carry it on is held against the
agent, so there is always a way out. A stall that goes on earns a notice, then refusals, and then a stop.
"""

from collections.abc import Iterable, Iterator, Sequence
from math import ceil
from operator import attrgetter, countOf
from typing import Literal, NamedTuple

from runbrake.core.loops.likeness import alike
from runbrake.core.loops.novelty import Entry, Status, waited
from runbrake.core.loops.sketches import CallSketch
from runbrake.core.loops.waits import POLL_WAIT
from runbrake.core.loops.window import CallWindow


class Stall(NamedTuple):
    """What is to be done about a call, and why."""

    action: Literal["notice", "refuse", "stop"]
    limit: int
    used: int
    reason: str


class Preset(NamedTuple):
    """The thresholds of one setting."""

    notice: int
    """How many stale steps earn a notice."""
    limit: int
    """How many stale steps earn a refusal."""
    refusals: int
    """How many refused steps earn the stop."""
    returns: int
    """How often one call may come back between other work before it earns a notice."""


class Patience(NamedTuple):
    """The factors by which a kind of evidence scales a preset's first two thresholds."""

    notice: float
    limit: float


PRESETS = {
    "lenient": Preset(notice=5, limit=10, refusals=4, returns=8),
    "balanced": Preset(notice=3, limit=5, refusals=3, returns=5),
    "strict": Preset(notice=2, limit=3, refusals=2, returns=3),
}
_PASSAGE_WORDS = 6
"""Arguments of so many words are a text to be written. A command such as "next", which is fine to repeat, has fewer."""
_GOOD_RECORD_STEPS = 3
_GOOD_RECORD_SHARE = 0.6
"""An agent has done well if at least so many steps, and such a share of them, made progress before its stall."""
_POOR_RECORD_STEPS = 8
_POOR_RECORD_SHARE = 0.4
"""It has floundered if it has taken at least so many steps, and a smaller share of them made progress."""
_RECHECKS_COUNTED = 2
"""A round of checks counts as no more than so many steps, however long it is."""
_LITTLE_PATIENCE = Patience(0.6, 0.6)
_USUAL_PATIENCE = Patience(1, 1)
_EARNED_PATIENCE = Patience(1, 1.4)
_MORE_PATIENCE = Patience(2, 2)
_MOST_PATIENCE = Patience(4, 4)
_NOTICES_IN_A_BATCH = 2
_MAX_TOOLS_NAMED = 3
_same_of = attrgetter("call.same")


def judge(preset: str, window: CallWindow, tool: str, sketch: CallSketch, step: int, now: float) -> Stall | None:
    """Judge a call that the agent asks for. `tool` is empty for a reply with no call, and `step` 0 at an endpoint."""
    thresholds = PRESETS[preset]
    window = window.in_turn(window.turn_of(step))
    past = window.past_of(sketch)
    same_calls = [index for index, entry in enumerate(past) if entry.call.same == sketch.same and entry.result]
    copies = _judge_copies(thresholds, window.latest, [past[index] for index in same_calls], tool, sketch)
    if copies:
        return copies
    if same_calls and _is_poll(past[same_calls[-1] :], step, now):
        return None

    verdict = _judge_stall(thresholds, past, tool, sketch)
    if verdict is None:
        verdict = _judge_returning_call(thresholds, past, same_calls)

    # The model need not read the same notice after every call of a large batch.
    if verdict and verdict.action == "notice" and len(window.latest) >= _NOTICES_IN_A_BATCH:
        return None
    return verdict


def _judge_copies(
    thresholds: Preset, batch: Sequence[Entry], answered: Sequence[Entry], tool: str, sketch: CallSketch
) -> Stall | None:
    """Let as many copies of a call run in one reply as would run in a row, if each got the same result."""
    limit = thresholds.limit + 1
    if sketch.gesture:
        limit = ceil(_MOST_PATIENCE.limit * thresholds.limit) + 1
    if len(batch) < limit:
        return None
    copies = countOf(map(_same_of, batch), sketch.same)
    if copies < limit:
        return None
    # A call such as a throw of dice has shown by now that it is worth repeating.
    if len({entry.result.gist for entry in answered if entry.result}) > 1:
        return None
    return Stall("refuse", limit, copies, f"this reply has already made the same call of {tool} {limit} times")


def _is_poll(since: Sequence[Entry], step: int, now: float) -> bool:
    """Tell whether the first of these calls worked, and the agent has waited before it asks again."""
    result = since[0].result
    if result is None or result.error:
        return False
    return waited(since, step, now) >= POLL_WAIT


def _since_progress(past: Sequence[Entry]) -> Sequence[Entry]:
    """Return the stall: the calls after the last turn in which any call made progress."""
    for index in reversed(range(len(past))):
        if past[index].status is Status.NEW:
            return [entry for entry in past[index + 1 :] if entry.turn != past[index].turn]
    return past


def _without_corrected_errors(stall: Sequence[Entry]) -> Sequence[Entry]:
    """Leave out what led to another error, since the model was getting somewhere. A failing call's repeats stay."""
    for index in reversed(range(len(stall))):
        if stall[index].status is Status.SETBACK and _met_an_error(stall[index]):
            repeats = [entry for entry in stall[:index] if entry.is_repeat and _met_an_error(entry)]
            return [*repeats, *stall[index:]]
    return stall


def _judge_stall(thresholds: Preset, past: Sequence[Entry], tool: str, sketch: CallSketch) -> Stall | None:
    """Weigh each kind of evidence. A refusal or a stop on any kind comes before a notice on a stronger one."""
    stall = _since_progress(past)
    if not stall:
        return None
    refusals = _count_turns(_with_status(stall, Status.REFUSED))
    just_refused = stall[-1].status is Status.REFUSED
    meets_a_setback_again = any(entry.status is Status.SETBACK and entry.call.same == sketch.same for entry in stall)

    notice = None
    for patience, stale in _evidence_by_strength(past, stall, sketch):
        used = _count_stale_turns(stale, stall[0].turn)
        limit = ceil(patience.limit * thresholds.limit)
        first_notice = min(ceil(patience.notice * thresholds.notice), limit - 1)
        if used < first_notice or not (meets_a_setback_again or _carries_on(stale, tool, sketch, just_refused)):
            continue
        if not tool:
            # A reply cannot be refused, so it gets as many more steps instead.
            limit += thresholds.refusals

        evidence = _describe(stale, used)
        reason = f"{evidence} (limit {limit})"
        if used < limit:
            # The model is told twice: when the stall becomes clear, and at its last chance.
            if notice is None and used in (first_notice, limit - 1):
                notice = Stall("notice", limit, used, reason)
        elif not tool:
            return Stall("stop", limit, used, reason)
        elif refusals < thresholds.refusals:
            return Stall("refuse", limit, used, reason)
        else:
            return Stall("stop", limit, used, f"{evidence}, and {refusals} refusals changed nothing (limit {limit})")
    return notice


def _evidence_by_strength(
    past: Sequence[Entry], stall: Sequence[Entry], sketch: CallSketch
) -> Iterator[tuple[Patience, list[Entry]]]:
    """Yield each kind of evidence, the strongest first, with its patience.

    An agent that has been getting somewhere mostly finds its own way out of a stall, and one that has not seldom does.
    """
    evidence = _without_corrected_errors(stall)
    stale = _with_status(evidence, Status.STALE)
    if _has_done_well(past[: len(past) - len(stall)]):
        # Nothing is gained by making one change again, where asking or trying again may be a way of waiting.
        yield _USUAL_PATIENCE, [entry for entry in stale if entry.result and entry.result.shows_call]
        yield _EARNED_PATIENCE, stale
    else:
        # An unchanged answer may be a poll's, so it gets more patience than an error.
        errors = [entry for entry in stale if _met_an_error(entry)]
        if not _has_floundered(past):
            errors = [entry for entry in errors if entry.is_repeat and entry.call.same == sketch.same]
        yield _LITTLE_PATIENCE, errors
        yield _USUAL_PATIENCE, stale
    yield _MORE_PATIENCE, _with_status(evidence, Status.STALE, Status.RETRY)
    yield _MOST_PATIENCE, _with_status(evidence, Status.STALE, Status.RETRY, Status.UNCERTAIN)


def _with_status(entries: Sequence[Entry], *statuses: Status) -> list[Entry]:
    return [entry for entry in entries if entry.status in statuses]


def _has_done_well(before_the_stall: Sequence[Entry]) -> bool:
    progress = _count_progress(before_the_stall)
    return progress >= _GOOD_RECORD_STEPS and progress >= _GOOD_RECORD_SHARE * _count_turns(before_the_stall)


def _has_floundered(past: Sequence[Entry]) -> bool:
    turns = _count_turns(entry for entry in past if entry.status not in (Status.REFUSED, Status.POLL))
    return turns >= _POOR_RECORD_STEPS and _count_progress(past) < _POOR_RECORD_SHARE * turns


def _count_progress(entries: Sequence[Entry]) -> int:
    return _count_turns(_with_status(entries, Status.NEW))


def _met_an_error(entry: Entry) -> bool:
    return bool(entry.tool and entry.result and entry.result.error and not entry.result.weak)


def _carries_on(stale: Sequence[Entry], tool: str, sketch: CallSketch, just_refused: bool) -> bool:
    """Tell whether a call is more of the same: a stale call again, or a variation where variations have not helped."""
    of_this_tool = [entry for entry in stale if entry.tool == tool]
    distinct_calls = {entry.call.same for entry in of_this_tool}
    if sketch.same in distinct_calls:
        return True
    # An agent that has mostly repeated itself may get somewhere with a variation.
    if len(distinct_calls) <= len(of_this_tool) / 2:
        return False

    # A round of checks, or of files read again, gets its old answers. That says nothing about the next in the round.
    variations = [entry for entry in of_this_tool if not entry.is_repeat]
    if len(variations) < 2:
        return False
    if any(alike(entry.call, sketch) for entry in variations):
        return True

    # Where quite different calls have met one dead end, the tool itself is suspect. That is a guess, so the call after
    # a refusal gets its chance.
    if not tool or just_refused:
        return False
    dead_ends = [entry.call for entry in variations if entry.result and entry.result.dead_end]
    return any(not alike(call, dead_ends[-1]) for call in dead_ends)


def _judge_returning_call(thresholds: Preset, past: Sequence[Entry], same_calls: Sequence[int]) -> Stall | None:
    """Look for one call that keeps coming back. Debugging looks like that too, so it earns no more than a notice."""
    times = thresholds.returns
    if len(same_calls) < times:
        return None
    entries = [past[index] for index in same_calls]
    last = entries[-1]
    if not last.tool or not last.result:
        return None

    in_a_row = same_calls[0] + len(same_calls) == len(past)
    same_result = [entry for entry in entries if entry.result and entry.result.gist == last.result.gist]
    if not in_a_row and len(same_result) == times and last.result.error:
        reason = f"{last.tool} has met the same error {times} times with these arguments ({_span(same_result)})"
    elif in_a_row and len(entries) == times and len(last.call.words) >= _PASSAGE_WORDS:
        reason = f"{last.tool} was given the same text {times} times in a row ({_span(entries)})"
    else:
        return None
    return Stall("notice", times, times, reason)


def _count_stale_turns(stale: Sequence[Entry], start: int) -> int:
    """Count the turns of a stall that began at `start`. After progress it is sound to check everything once more."""
    in_vain = _count_turns(entry for entry in stale if not entry.is_repeat or entry.last_seen >= start)
    return min(_count_turns(stale), in_vain + _RECHECKS_COUNTED)


def _count_turns(entries: Iterable[Entry]) -> int:
    return len({entry.turn for entry in entries})


# The evidence in words


def _describe(stale: Sequence[Entry], used: int) -> str:
    unit = _unit(stale)
    tools = list(dict.fromkeys(entry.tool for entry in stale if entry.tool))
    who = "replies"
    if tools:
        who = f"{unit}s with {', '.join(tools[:_MAX_TOOLS_NAMED])}"
    if len(tools) > _MAX_TOOLS_NAMED:
        who += " and others"

    results = [entry.result for entry in stale if entry.result]
    if all(result.error for result in results):
        what = "met an error"
    elif all(result.empty for result in results):
        what = "got an empty answer"
    elif any(result.shows_call for result in results):
        what = "repeated a change or a result"
    else:
        what = "got a result"

    first = min(entry.first_seen for entry in stale)
    return f"{used} {who} ({_span(stale)}) {what} already seen from {unit} {first} on, with no progress between"


def _span(entries: Sequence[Entry]) -> str:
    return f"{_unit(entries)}s {entries[0].turn} to {entries[-1].turn}"


def _unit(entries: Sequence[Entry]) -> str:
    return "step" if entries[0].step else "call"
