"""A trajectory's place in its tree: its parent, and what each of its children has used."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from runbrake.core import events as ev
from runbrake.core.state.part import Fold, Part
from runbrake.core.types import NOTHING, Use

if TYPE_CHECKING:
    from runbrake.core.state import State


@dataclass
class Tree(Part):
    parent: str | None = None
    joined_at: float = 0
    """When it named its parent."""

    children: dict[str, ev.ChildCounted] = field(default_factory=dict)
    """The latest count of each child. None may be forgotten, so `trees.MAX_CHILDREN` refuses further ones."""
    holding: dict[str, float] = field(default_factory=dict)
    """The children that hold something, each with the time at which its own log is checked if it says no more."""
    below: Use = NOTHING
    """What all descendants have used, in all turns."""
    below_in_earlier_turns: Use = NOTHING
    turn: int = 0
    """How often the limits have started afresh."""

    def next_turn(self, at: float) -> "Tree":
        following = self.copy()
        following.below_in_earlier_turns = self.below.spent
        following.turn += 1
        return following

    def counted_for(self, child: str, joined_at: float) -> Use:
        """Return the part of `below` that is this child's. A trajectory that had its id before is another child."""
        known = self.children.get(child)
        if known and known.joined_at == joined_at:
            return known.total
        return NOTHING

    def _join(self, event: ev.ParentNamed, at: float, state: "State") -> None:
        if self.parent is None:
            self.parent = event.parent
            self.joined_at = at

    def _count(self, event: ev.ChildCounted, at: float, state: "State") -> None:
        known = self.children.get(event.child)
        if known:
            self.below -= known.total
        if known and known.joined_at != event.joined_at:
            # The child's log has expired, and its id is in use again. What it spent before stays spent.
            self.below += known.use.spent
        self.below += event.total
        self.children[event.child] = event

        self.holding.pop(event.child, None)
        if event.total != event.total.spent:
            self.holding[event.child] = at + event.lease

    FOLDS: ClassVar[dict[type, Fold]] = {ev.ParentNamed: _join, ev.ChildCounted: _count}
