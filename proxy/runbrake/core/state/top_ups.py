"""What people have added to a policy's limits. It lasts until the limits start afresh."""

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, TypeVar

from runbrake.bounded import BoundedMap
from runbrake.core import events as ev
from runbrake.core.state.part import Fold, Part, table

if TYPE_CHECKING:
    from runbrake.core.state import State

Number = TypeVar("Number", int, float)
MAX_KEYS = 1000
NOTHING_ADDED = ev.Amounts()


def raised(limit: Number | None, added: Number) -> Number | None:
    """Return a limit with what has been added to it. One that is not set stays so."""
    if limit is None:
        return None
    return limit + added


@dataclass
class TopUps(Part):
    added: ev.Amounts = field(default_factory=lambda: NOTHING_ADDED)
    count: int = 0
    """How many there have been, in all turns."""
    by_key: BoundedMap[str, ev.Amounts] = table(MAX_KEYS)

    def next_turn(self, at: float) -> "TopUps":
        return TopUps(count=self.count, by_key=self.by_key)

    def _add(self, event: ev.LimitsGranted, at: float, state: "State") -> None:
        before = self.added
        more = event.amounts
        self.added = ev.Amounts(
            before.steps + more.steps,
            before.duration + more.duration,
            before.tokens + more.tokens,
            before.cost + more.cost,
            before.tool_calls + more.tool_calls,
            dict(Counter(before.tools) + Counter(more.tools)),
            dict(Counter(before.rules) + Counter(more.rules)),
        )
        self.count += 1
        if event.key:
            self.by_key.put(event.key, more)

    FOLDS: ClassVar[dict[type, Fold]] = {ev.LimitsGranted: _add}
