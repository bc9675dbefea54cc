"""An agent's latest calls, each with a status that says what its result added.

A step may have any number of calls. So that a wide step does not push all others out, a few of its calls stand for it,
and each of the rest is looked at only when the same call comes again.
"""

from bisect import insort
from collections.abc import Mapping, Sequence
from itertools import islice
from operator import attrgetter
from types import MappingProxyType
from typing import NamedTuple

from runbrake.core.loops.novelty import Entry, classified
from runbrake.core.loops.novelty import Status as Status
from runbrake.core.loops.sketches import CallSketch, ResultSketch

WINDOW = 128
"""How many calls of earlier turns are remembered in their order."""
CALLS_OF_A_TURN = 8
"""How many of those one turn may have."""
MAX_WIDTH = 4096
"""The bound on the calls of the latest turn, and on those that are set aside."""

_turn_of = attrgetter("turn")


class CallWindow(NamedTuple):
    """Each change returns a new window, so that states can share one."""

    earlier: tuple[Entry, ...] = ()
    """The calls before the latest turn, oldest first."""
    latest: tuple[Entry, ...] = ()
    """All the calls of the latest turn."""
    set_aside: Mapping[int, Entry] = MappingProxyType({})
    """The answered calls of wide turns that `earlier` has no room for, by `CallSketch.same`. Only the last is kept."""

    @property
    def entries(self) -> tuple[Entry, ...]:
        return self.earlier + self.latest

    def turn_of(self, step: int) -> int:
        """Return the turn of a call that is asked for next, in this step."""
        if step:
            return step
        last = self.latest or self.earlier
        return last[-1].turn + 1 if last else 1

    def in_turn(self, turn: int) -> "CallWindow":
        """Return the window with this turn as its latest, which may have no call yet."""
        if not self.latest or self.latest[0].turn == turn:
            return self
        kept, others = _representatives(self.latest)
        earlier = (*self.earlier, *kept)[-WINDOW:]
        if not (others or self.set_aside):
            return CallWindow(earlier)
        set_aside = {same: entry for same, entry in self.set_aside.items() if entry.turn >= earlier[0].turn}
        set_aside |= {entry.call.same: entry for entry in others if entry.result}
        surplus = max(0, len(set_aside) - MAX_WIDTH)
        return CallWindow(earlier, (), dict(islice(set_aside.items(), surplus, None)))

    def past_of(self, sketch: CallSketch) -> Sequence[Entry]:
        """Return the calls before the latest turn that a call is to be compared with, oldest first."""
        own = self.set_aside.get(sketch.same)
        if own is None:
            return self.earlier
        past = list(self.earlier)
        insort(past, own, key=_turn_of)
        return past

    def asked(self, key: str, tool: str, sketch: CallSketch, step: int, at: float, refused: bool) -> "CallWindow":
        turn = self.turn_of(step)
        window = self.in_turn(turn)
        status = Status.REFUSED if refused else Status.PENDING
        entry = Entry(key, tool, sketch, step, turn, at, status)
        return window._replace(latest=(*window.latest, entry)[-MAX_WIDTH:])

    def answered(self, key: str, result: ResultSketch, at: float) -> "CallWindow":
        """Give a pending call its result, and with that its status."""
        index = _find_pending(self.latest, key)
        if index is not None:
            entry = self.latest[index]
            entry = classified(self.past_of(entry.call), entry, result, at)
            return self._replace(latest=_with(self.latest, index, entry))

        # At a tool endpoint each call is a turn, and a later one may start before this one has ended.
        index = _find_pending(self.earlier, key)
        if index is None:
            return self
        entry = self.earlier[index]
        past = [other for other in self.earlier[:index] if other.turn != entry.turn]
        return self._replace(earlier=_with(self.earlier, index, classified(past, entry, result, at)))

    def without(self, key: str) -> "CallWindow":
        return self._replace(
            earlier=tuple(entry for entry in self.earlier if entry.key != key),
            latest=tuple(entry for entry in self.latest if entry.key != key),
        )


def _representatives(turn: Sequence[Entry]) -> tuple[Sequence[Entry], Sequence[Entry]]:
    """Split a turn's calls into those that stand for it and the others. Each status that it has is among the first."""
    if len(turn) <= CALLS_OF_A_TURN:
        return turn, ()
    chosen = set({entry.status: index for index, entry in enumerate(turn)}.values())
    for index in range(CALLS_OF_A_TURN):
        if len(chosen) < CALLS_OF_A_TURN:
            chosen.add(index)
    kept = [turn[index] for index in sorted(chosen)]
    others = [entry for index, entry in enumerate(turn) if index not in chosen]
    return kept, others


def _find_pending(entries: Sequence[Entry], key: str) -> int | None:
    for index, entry in enumerate(entries):
        if entry.key == key and entry.status is Status.PENDING:
            return index
    return None


def _with(entries: tuple[Entry, ...], index: int, entry: Entry) -> tuple[Entry, ...]:
    return (*entries[:index], entry, *entries[index + 1 :])
