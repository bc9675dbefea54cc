"""What a trajectory is waiting for a person to decide, what they have decided, and how long its clock stood still."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from runbrake.bounded import BoundedMap
from runbrake.core import events as ev
from runbrake.core.state.part import Fold, Part, only_if, table
from runbrake.core.types import LIMIT_BEHIND

if TYPE_CHECKING:
    from runbrake.core.state import State

MAX_ASKED = 100
"""The most calls of one trajectory that wait for approval. A further one is refused."""
MAX_ENDED = 1000
LONGEST_GAP = 60
"""While a call waits, the rest of the run may work on. A longer gap in that work is taken for waiting."""


class Pending(NamedTuple):
    event: ev.Paused | ev.ApprovalAsked
    since: float


class Decided(NamedTuple):
    """A decision on a call, which that call has yet to use up."""

    binding: str
    event: ev.Approved | ev.Denied
    at: float


@dataclass
class Waits(Part):
    pending: dict[str, Pending] = field(default_factory=dict)
    """By id, all that is undecided: at most one pause, and `MAX_ASKED` calls."""
    short_by: float = 0
    """What the pause's limit still lacks."""
    decided: BoundedMap[str, Decided] = table(MAX_ASKED)
    ended: BoundedMap[str, ev.Event] = table(MAX_ENDED)
    """The event that ended each earlier wait, for a person who comes too late."""
    count: int = 0
    parked: BoundedMap[str, ev.RequestParked] = table()

    still: float = 0
    """The seconds of this turn in which something was pending. A wait that is going on is not among them."""
    still_since: float = 0

    @property
    def pause(self) -> ev.Paused | None:
        return next((event for event, _ in self.pending.values() if isinstance(event, ev.Paused)), None)

    def asked(self) -> list[ev.ApprovalAsked]:
        return [event for event, _ in self.pending.values() if isinstance(event, ev.ApprovalAsked)]

    def next_turn(self, at: float) -> "Waits":
        # The limits start afresh, which ends a pause. A call needs its approval as much as before.
        if self.pause:
            self._end(self.pause.pending, ev.PauseLifted(self.pause.pending), at)
        self.still = 0
        self.still_since = at if self.pending else 0
        return self

    def _begin(self, event: ev.Paused | ev.ApprovalAsked, at: float, state: "State") -> None:
        self.pending[event.pending] = Pending(event, at)
        self.count += 1
        self.still_since = self.still_since or at
        if isinstance(event, ev.Paused):
            self.short_by = event.short_by

    def _end(self, pending: str, by: ev.Event, at: float) -> None:
        if self.pending.pop(pending, None) is None:
            return
        self.ended.put(pending, by)
        if not self.pending:
            self.still += max(0, at - self.still_since)
            self.still_since = 0

    @only_if(lambda waits, _: waits.pending)
    def _work_on(self, event: ev.Event, at: float, state: "State") -> None:
        """Let the clock catch up, or one open question would rid a busy run of its `duration`."""
        if self.pending and not self.pause:
            self.still += max(0, at - self.still_since - LONGEST_GAP)
            self.still_since = max(at, self.still_since)

    def _lift(self, event: ev.PauseLifted, at: float, state: "State") -> None:
        self._end(event.pending, event, at)

    def _top_up(self, event: ev.LimitsGranted, at: float, state: "State") -> None:
        if event.answers:
            self.ended.put(event.answers, event)
        pause = self.pause
        if pause and not pause.stop.ancestor:
            self.short_by -= getattr(event.amounts, LIMIT_BEHIND[pause.stop.outcome])

    def _decide(self, event: ev.Approved | ev.Denied, at: float, state: "State") -> None:
        pending = self.pending.get(event.pending)
        if pending and isinstance(pending.event, ev.ApprovalAsked):
            self.decided.put(event.pending, Decided(pending.event.binding, event, at))
        self._end(event.pending, event, at)

    @only_if(lambda waits, event: waits.pending or event.approval)
    def _use_approval(self, event: ev.CallGranted, at: float, state: "State") -> None:
        if event.approval:
            self.decided.pop(event.approval, None)
            # Only a trial grants a call that is still undecided. Its twin in the same reply must not find this one.
            self._end(event.approval, event, at)
        else:
            self._work_on(event, at, state)

    def _use_denial(self, event: ev.CallDenied, at: float, state: "State") -> None:
        self.decided.pop(event.denial, None)

    def _stop(self, event: ev.Stopped, at: float, state: "State") -> None:
        # A stop that lifts by itself at a set time, such as a freeze, leaves the questions open.
        if event.until and not event.ancestor:
            return
        for pending in list(self.pending):
            self._end(pending, event, at)
        self.decided.clear()
        self.parked.clear()

    def _park(self, event: ev.RequestParked, at: float, state: "State") -> None:
        self.parked.put(event.key, event)

    def _unpark(self, event: ev.RequestUnparked, at: float, state: "State") -> None:
        self.parked.pop(event.key, None)

    FOLDS: ClassVar[dict[type, Fold]] = {
        ev.Paused: _begin,
        ev.ApprovalAsked: _begin,
        ev.PauseLifted: _lift,
        ev.LimitsGranted: _top_up,
        ev.Approved: _decide,
        ev.Denied: _decide,
        ev.CallGranted: _use_approval,
        ev.CallDenied: _use_denial,
        ev.StepAdmitted: _work_on,
        ev.LeaseRenewed: _work_on,
        ev.Stopped: _stop,
        ev.RequestParked: _park,
        ev.RequestUnparked: _unpark,
    }
