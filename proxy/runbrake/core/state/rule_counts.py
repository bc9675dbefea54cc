"""What the granted calls have used of each entry in `rules`. A grant names the rules that matched it."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from msgspec import Struct

from runbrake.core import events as ev
from runbrake.core.state.part import Fold, Part, only_if

if TYPE_CHECKING:
    from runbrake.core.state import State


class RuleUse(Struct, frozen=True):
    calls: int = 0
    cost: int = 0
    finishes: int = 0
    """How many of the calls ended the task."""

    def __add__(self, other: "RuleUse") -> "RuleUse":
        return RuleUse(self.calls + other.calls, self.cost + other.cost, self.finishes + other.finishes)


_UNUSED = RuleUse()


@dataclass
class RuleCounts(Part):
    """Its keys come from the config, which bounds them."""

    this_turn: dict[str, RuleUse] = field(default_factory=dict)
    earlier: dict[str, RuleUse] = field(default_factory=dict)

    def of(self, key: str, per_turn: bool) -> RuleUse:
        use = self.this_turn.get(key, _UNUSED)
        if per_turn:
            return use
        return use + self.earlier.get(key, _UNUSED)

    def next_turn(self, at: float) -> "RuleCounts":
        return RuleCounts(earlier=self.earlier | {key: self.of(key, per_turn=False) for key in self.this_turn})

    @only_if(lambda _, event: event.rules)
    def _grant(self, event: ev.CallGranted, at: float, state: "State") -> None:
        self._count(event, RuleUse(1, event.cost, int(event.finishes)), surcharges=1)

    def _settle(self, event: ev.CallSettled, at: float, state: "State") -> None:
        grant = state.calls.grants.get(event.grant)
        if grant and event.reported:
            # The first cost that the tool reports also replaces a price in shadow mode.
            self._count(grant.event, RuleUse(cost=event.correction), surcharges=0 if grant.reported else -1)

    def _release(self, event: ev.GrantsReleased, at: float, state: "State") -> None:
        for key in event.grants:
            grant = state.calls.grants.get(key)
            if grant:
                use = RuleUse(-1, -grant.cost, -int(grant.event.finishes))
                self._count(grant.event, use, surcharges=0 if grant.reported else -1)

    def _count(self, granted: ev.CallGranted, use: RuleUse, surcharges: int) -> None:
        """Add to the count of each of a grant's rules, with so many times its surcharge."""
        for key in granted.rules:
            self.this_turn[key] = self.this_turn.get(key, _UNUSED) + use
        for key, amount in (granted.surcharges or {}).items():
            self.this_turn[key] += RuleUse(cost=surcharges * amount)

    FOLDS: ClassVar[dict[type, Fold]] = {
        ev.CallGranted: _grant,
        ev.CallSettled: _settle,
        ev.GrantsReleased: _release,
    }
