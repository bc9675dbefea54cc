"""The guardrails that bind a trajectory, and what they need to keep counts that no policy or operator resets."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from runbrake.core import events as ev
from runbrake.core.state.part import Fold, Part
from runbrake.core.state.rule_counts import RuleUse
from runbrake.core.types import NOTHING, Use

if TYPE_CHECKING:
    from runbrake.core.state import State


class Counts(NamedTuple):
    """What counts against a guardrail's limits."""

    started_at: float = 0
    steps: int = 0
    tool_calls: int = 0
    refusals: int = 0
    branch: Use = NOTHING
    """The tokens and the money of the trajectory and its descendants."""


@dataclass
class Guarding(Part):
    stored: Mapping[str, ev.StoredLimits] = field(default_factory=dict)
    """By name, the guardrails that bind the trajectory's own sidecar."""
    earlier_tool_calls: int = 0
    earlier_refusals: int = 0
    """These two are from before the policy's limits last started afresh."""

    turn: int = 0
    """How often the guardrails with `scope: turn` have started afresh."""
    before_the_turn: Counts = field(default_factory=Counts)
    rules_before_the_turn: Mapping[str, RuleUse] = field(default_factory=dict)

    @property
    def limits_retries(self) -> bool:
        return any(limits.retries is not None and not limits.shadow for limits in self.stored.values())

    def counts(self, state: "State", per_turn: bool, now: float | None) -> Counts:
        """Without `now`, the tokens and the money are not added up, and `branch` means nothing."""
        earlier_steps = state.earlier.steps if state.earlier else 0
        total = Counts(
            state.status.started_at,
            state.money.steps + earlier_steps,
            state.calls.granted + self.earlier_tool_calls,
            state.calls.refusals + self.earlier_refusals,
            NOTHING if now is None else state.branch(now),
        )
        if not per_turn or not self.turn:
            return total
        before = self.before_the_turn
        return Counts(
            before.started_at,
            total.steps - before.steps,
            total.tool_calls - before.tool_calls,
            total.refusals - before.refusals,
            total.branch - before.branch,
        )

    def rule_use(self, state: "State", key: str, per_turn: bool) -> RuleUse:
        """Return what counts against one of a guardrail's rules."""
        total = state.rule_counts.of(key, per_turn=False)
        before = self.rules_before_the_turn.get(key)
        if not per_turn or not before:
            return total
        return RuleUse(total.calls - before.calls, total.cost - before.cost, total.finishes - before.finishes)

    def next_turn(self, at: float) -> "Guarding":
        return self

    def _store(self, event: ev.GuardrailsChanged, at: float, state: "State") -> None:
        self.stored = event.guardrails

    def _keep_counts(self, event: ev.Resumed | ev.UserSpoke, at: float, state: "State") -> None:
        if isinstance(event, ev.Resumed) or event.afresh:
            self.earlier_tool_calls += state.calls.granted
            self.earlier_refusals += state.calls.refusals

    def _start_turn(self, event: ev.GuardrailTurnStarted, at: float, state: "State") -> None:
        total = self.counts(state, per_turn=False, now=at)
        self.turn += 1
        self.before_the_turn = total._replace(started_at=at, branch=total.branch.spent)
        rules = state.rule_counts
        self.rules_before_the_turn = {key: rules.of(key, per_turn=False) for key in rules.earlier | rules.this_turn}

    FOLDS: ClassVar[dict[type, Fold]] = {
        ev.GuardrailsChanged: _store,
        ev.Resumed: _keep_counts,
        ev.UserSpoke: _keep_counts,
        ev.GuardrailTurnStarted: _start_turn,
    }
