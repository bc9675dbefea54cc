"""How far a trajectory's ending has come: the warnings of a limit, the critic's verdicts, and the wrap-up."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from runbrake.bounded import BoundedMap
from runbrake.core import events as ev
from runbrake.core.state.conversations import MAX_CONVERSATIONS
from runbrake.core.state.part import Fold, Part, only_if, table

if TYPE_CHECKING:
    from runbrake.core.state import State


@dataclass
class Gate(Part):
    critique: ev.Critiqued | None = None
    """The critic's latest verdict on the answer at hand."""
    revisions: int = 0
    """How often the answer at hand has gone back to the model."""
    extra_steps: int = 0
    """Each revision brings one more step, so that the gate does not use up the agent's own."""
    wrapped_up: bool = False
    warned: BoundedMap[str, ev.BudgetLow] = table(MAX_CONVERSATIONS)
    """The conversations that have been told that a limit is near."""

    def _warn(self, event: ev.BudgetLow, at: float, state: "State") -> None:
        self.warned.put(event.conversation, event)

    def _critique(self, event: ev.Critiqued, at: float, state: "State") -> None:
        self.critique = event
        if event.revises:
            self.revisions += 1
            self.extra_steps += 1

    def _answer(self, event: ev.Answered, at: float, state: "State") -> None:
        self.critique = None
        self.revisions = 0

    @only_if(lambda _, event: event.purpose == "wrap_up")
    def _admit_step(self, event: ev.StepAdmitted, at: float, state: "State") -> None:
        self.wrapped_up = True

    def _top_up(self, event: ev.LimitsGranted, at: float, state: "State") -> None:
        if event.lifts_the_stop:
            self.wrapped_up = False

    FOLDS: ClassVar[dict[type, Fold]] = {
        ev.BudgetLow: _warn,
        ev.Critiqued: _critique,
        ev.Answered: _answer,
        ev.StepAdmitted: _admit_step,
        ev.LimitsGranted: _top_up,
    }
