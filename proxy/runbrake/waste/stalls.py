"""Finds the steps of one conversation that only repeated calls, and those after its last progress.

What a result added is for `CallWindow` to say, as it is in `loops.no_progress`.
"""

from typing import NamedTuple

from runbrake.core.loops.novelty import Entry, Status
from runbrake.core.loops.window import CallWindow
from runbrake.core.types import Code
from runbrake.core.views.trace import Traced, TracedCall

_LOOP_CODES = (Code.REPEATED_CALL, Code.NO_PROGRESS)
_STALLED = frozenset((Status.STALE, Status.RETRY, Status.REFUSED))
_FRUITLESS = _STALLED | {Status.SETBACK}
"""A poll is left out, as is a call that may be one, a check after progress, and a call whose result is not known."""


class _Judged(NamedTuple):
    number: int
    """The step's place in the run."""
    statuses: set[Status]


class Stalls:
    def __init__(self) -> None:
        self.repeats: dict[int, list[str]] = {}
        """By its number, each step whose calls were all repeats, with the tool of each call."""
        self._window = CallWindow()
        self._since_progress: list[_Judged] = []
        self._unjudged: tuple[int, Traced] | None = None
        self._turns = 0
        self._turn_of_progress = 0

    def add(self, number: int, step: Traced) -> None:
        """Take the next step. Its request brought the results of the one before, which can now be judged."""
        if self._unjudged:
            self._judge(*self._unjudged, answered_at=step.at - step.waited)
        self._unjudged = (number, step)

    def finish(self) -> list[int]:
        """Judge the last step, and return the numbers of those that were spent in vain after the last progress."""
        if self._unjudged:
            number, step = self._unjudged
            self._judge(number, step, answered_at=step.ended - step.waited)
            self._unjudged = None
        in_vain = [step for step in self._since_progress if step.statuses <= _FRUITLESS]
        # A run that meets a new error or finds nothing, and then says so, has not stalled.
        if not any(step.statuses & _STALLED for step in in_vain):
            return []
        return [step.number for step in in_vain]

    def _judge(self, number: int, step: Traced, answered_at: float) -> None:
        self._turns += 1
        calls = {f"{number}.{place}": call for place, call in enumerate(step.calls)}
        for key, call in calls.items():
            if call.sketch is not None and not call.exempt:
                asked_at = step.ended - step.waited
                self._window = self._window.asked(
                    key, call.tool, call.sketch, self._turns, asked_at, bool(call.refused)
                )
        verdicts = [self._verdict(key, call, answered_at) for key, call in calls.items()]

        if verdicts and all(is_repeat for _, is_repeat in verdicts):
            self.repeats[number] = [call.tool for call in step.calls]
        statuses = {status for status, _ in verdicts}
        if Status.NEW in statuses:
            self._since_progress = []
            self._turn_of_progress = self._turns
        elif statuses:
            self._since_progress.append(_Judged(number, statuses))

    def _verdict(self, key: str, call: TracedCall, at: float) -> tuple[Status, bool]:
        """Return what a call added, and whether it is the same call with the same result as an earlier one."""
        if call.refused in _LOOP_CODES:
            return Status.REFUSED, call.refused == Code.REPEATED_CALL
        if call.refused:
            return Status.SETBACK, False
        if call.result is not None:
            self._window = self._window.answered(key, call.result, at)
        entry = next((entry for entry in self._window.latest if entry.key == key), None)
        if entry is None or self._is_a_check(entry):
            return Status.PENDING, False
        return entry.status, entry.status is Status.STALE and entry.is_repeat

    def _is_a_check(self, entry: Entry) -> bool:
        """After progress, such as an edit, it is sound to make each call once more."""
        return entry.is_repeat and entry.last_seen < self._turn_of_progress
