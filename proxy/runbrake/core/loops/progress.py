"""`loops.no_progress`: steps in a row that bring back nothing new.

A stall is everything since the last call that made progress. Only a call that would carry it on is held against the
agent, so there is always a way out.
"""

from collections.abc import Iterator, Sequence
from math import ceil
from typing import Literal, NamedTuple

from runbrake.core.loops.sketches import CallSketch, alike
from runbrake.core.loops.window import POLL_WAIT, CallWindow, Entry, Mark, waited


class Stall(NamedTuple):
    action: Literal["notice", "refuse", "stop"]
    limit: int
    used: int
    reason: str


class Preset(NamedTuple):
    notice: int
    """Stale steps before a notice."""
    limit: int
    """Stale steps before a refusal. `_grades` scales it, and `notice`, by the kind of evidence."""
    refusals: int
    """Refused steps before the stop."""
    returns: int
    """Times that one call may come back between other work before a notice."""


PRESETS = {
    "lenient": Preset(notice=5, limit=10, refusals=4, returns=8),
    "balanced": Preset(notice=3, limit=5, refusals=3, returns=5),
    "strict": Preset(notice=2, limit=3, refusals=2, returns=3),
}
_PASSAGE = 6
"""Arguments of this many words are a text to be written, which stepping seldom needs."""


def judge(preset: str, trail: CallWindow, tool: str, sketch: CallSketch, step: int, now: float) -> Stall | None:
    rule, turn = PRESETS[preset], trail.turn_of(step)
    past = [entry for entry in trail.entries if entry.turn != turn]
    twins = [index for index, entry in enumerate(past) if entry.call.same == sketch.same and entry.result]
    if twins and _is_poll(past[twins[-1] :], step, now):
        return None
    verdict = _stalled(rule, _stall(past), tool, sketch) or _returning(rule, past, twins)
    later_in_batch = len(trail.entries) - len(past) >= 2
    return None if verdict and verdict.action == "notice" and later_in_batch else verdict


def _is_poll(since: Sequence[Entry], step: int, now: float) -> bool:
    result = since[0].result
    return bool(result and not result.error) and waited(since, step, now) >= POLL_WAIT


def _stall(past: Sequence[Entry]) -> Sequence[Entry]:
    for index in reversed(range(len(past))):
        if past[index].mark is Mark.NEW:
            return [entry for entry in past[index + 1 :] if entry.turn != past[index].turn]
    return past


def _stalled(rule: Preset, stall: Sequence[Entry], tool: str, sketch: CallSketch) -> Stall | None:
    if not stall:
        return None
    notice = None
    refusals = len({entry.turn for entry in stall if entry.mark is Mark.REFUSED})
    for patience, stale in _grades(stall, sketch):
        used, limit = len({entry.turn for entry in stale}), ceil(patience * rule.limit)
        early = min(ceil(patience * rule.notice), limit - 1)
        if used < early or not _carries_on(stale, tool, sketch, stall[-1].mark is Mark.REFUSED):
            continue
        evidence = _evidence(stale, used)
        if not tool:  # a reply cannot be refused, so it gets as many more steps instead
            limit += rule.refusals
        if used >= limit:
            if tool and refusals < rule.refusals:
                return Stall("refuse", limit, used, f"{evidence} (limit {limit})")
            ignored = f", and {refusals} refusals changed nothing" if tool else ""
            return Stall("stop", limit, used, f"{evidence}{ignored} (limit {limit})")
        if used in (early, limit - 1):
            notice = notice or Stall("notice", limit, used, f"{evidence} (limit {limit})")
    return notice


def _grades(stall: Sequence[Entry], sketch: CallSketch) -> Iterator[tuple[float, list[Entry]]]:
    """The evidence, strongest first, each kind with the multiple of the thresholds that it is counted against."""
    stale = [entry for entry in stall if entry.mark is Mark.STALE]
    # An unchanged answer may be a poll's, so it gets more patience than an error.
    errors = [entry for entry in stale if entry.tool and entry.result and entry.result.error]
    yield 0.6, [entry for entry in errors if entry.repeat and entry.call.same == sketch.same]
    yield 0.8, errors
    yield 1, stale
    yield 2, [entry for entry in stall if entry.mark in (Mark.STALE, Mark.RETRY)]
    yield 4, [entry for entry in stall if entry.mark in (Mark.STALE, Mark.RETRY, Mark.DOUBTFUL)]


def _carries_on(stale: Sequence[Entry], tool: str, sketch: CallSketch, just_refused: bool) -> bool:
    """Whether a call is more of the same: one of the stale calls, or a variation where variations have not helped."""
    own = [entry for entry in stale if entry.tool == tool]
    if any(entry.call.same == sketch.same for entry in own):
        return True
    if len({entry.call.same for entry in own}) <= len(own) / 2:
        return False
    # A round of checks, or of files read again, gets its old answers. That says nothing about the next in the round.
    own = [entry for entry in own if not entry.repeat]
    if len(own) < 2:
        return False
    if any(alike(entry.call, sketch) for entry in own):
        return True
    # Where quite different calls have met one dead end, the tool itself is suspect. That is a guess, so the call after
    # a refusal gets its chance.
    dead_ends = [entry.call for entry in own if entry.result and entry.result.dead_end]
    return bool(tool) and not just_refused and not all(alike(call, dead_ends[-1]) for call in dead_ends)


def _returning(rule: Preset, past: Sequence[Entry], twins: Sequence[int]) -> Stall | None:
    """One call that keeps coming back. That is also what debugging looks like, so it never earns more than a notice."""
    if len(twins) < rule.returns or not (last := past[twins[-1]]).tool or not last.result:
        return None
    gist, in_a_row = last.result.gist, twins[0] + len(twins) == len(past)
    same = [entry for index in twins if (entry := past[index]).result and entry.result.gist == gist]
    if len(same) == rule.returns and last.result.error and not in_a_row:
        reason = f"{last.tool} has met the same error {len(same)} times with these arguments ({_span(same)})"
    elif len(twins) == rule.returns and in_a_row and len(last.call.words) >= _PASSAGE:
        reason = f"{last.tool} was given the same text {len(twins)} times in a row ({_span(past[twins[0] :])})"
    else:
        return None
    return Stall("notice", rule.returns, rule.returns, reason)


def _evidence(stale: Sequence[Entry], used: int) -> str:
    results = [entry.result for entry in stale if entry.result]
    tools = list(dict.fromkeys(entry.tool for entry in stale if entry.tool))
    if all(result.error for result in results):
        what = "met an error"
    elif all(result.empty for result in results):
        what = "got an empty answer"
    elif any(result.shows_call for result in results):
        what = "repeated a change or a result"
    else:
        what = "got a result"
    unit = "step" if stale[0].step else "call"
    who = f"{unit}s with {', '.join(tools[:3])}{' and others' if tools[3:] else ''}" if tools else "replies"
    first = min(entry.first for entry in stale)
    return f"{used} {who} ({_span(stale)}) {what} already seen from {unit} {first} on, with no progress between"


def _span(entries: Sequence[Entry]) -> str:
    return f"{'steps' if entries[0].step else 'calls'} {entries[0].turn} to {entries[-1].turn}"
