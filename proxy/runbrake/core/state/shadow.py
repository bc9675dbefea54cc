"""What shadow mode would have done to a trajectory."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from runbrake.core import events as ev
from runbrake.core.state.part import Fold, Part
from runbrake.core.types import Code

if TYPE_CHECKING:
    from runbrake.core.state import State


@dataclass
class Shadow(Part):
    refusals: int = 0
    """The refusals that would have counted towards `limits.refusals`."""
    stop: ev.Shadowed | None = None
    has_warned: bool = False
    """`limits.warn_at` has been reached in this turn."""
    would_have_acted: bool = False
    """Shadow mode would have refused something, or stopped the trajectory, in this turn or an earlier one."""

    def next_turn(self, at: float) -> "Shadow":
        return Shadow(would_have_acted=self.would_have_acted)

    def _note(self, event: ev.Shadowed, at: float, state: "State") -> None:
        if event.counts:
            self.refusals += 1
        if event.code == Code.BUDGET_LOW:
            self.has_warned = True
        if event.action != "notice":
            self.would_have_acted = True
        if event.action == "stop" and not self.stop:
            self.stop = event

    FOLDS: ClassVar[dict[type, Fold]] = {ev.Shadowed: _note}
