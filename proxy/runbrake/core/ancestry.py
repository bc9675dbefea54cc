"""What a decision knows of the trajectories above its own. To it they are further ceilings, durations and stops."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from runbrake.core.events import Stopped
from runbrake.core.faults import Fault
from runbrake.core.state import State
from runbrake.core.state.top_ups import raised
from runbrake.core.types import Clock, Use


class Ancestor(NamedTuple):
    """One ancestor, as a certain descendant sees it."""

    id: str
    others: Use
    """Add the descendant's own `State.branch` to this, and it is what counts against the ancestor's limits."""
    stop: Stopped | None
    turn: int
    """How often its limits have started afresh or been raised."""
    clock: Clock
    kept: int
    """The part of `cost` that is kept for the ancestor's wrap-up."""
    cost: int | None = None
    tokens: int | None = None
    duration: float | None = None
    shadow: bool = False
    """Its limits are in shadow mode. Its stop is real all the same."""
    guardrail: str = ""
    """The limits are those of this guardrail. An ancestor is listed once for its policy, and once for each of those."""
    user: str = ""
    labels: Mapping[str, str] = {}
    pause: float | None = None
    """The timeout, if its limits pause a run in place of stopping it."""

    @property
    def name(self) -> str:
        return f"its ancestor {self.id!r}"


class Ancestry(NamedTuple):
    ancestors: tuple[Ancestor, ...] = ()
    """The parent comes first, and the root last."""
    problem: Fault | None = None
    """Why the trajectory may begin no call, such as a cycle of parents."""

    @property
    def binding(self) -> Sequence[Ancestor]:
        """The ancestors whose limits are enforced."""
        if not self.ancestors:
            return ()
        return [ancestor for ancestor in self.ancestors if not ancestor.shadow]

    def as_if_enforced(self) -> "Ancestry":
        return self._replace(ancestors=tuple(ancestor._replace(shadow=False) for ancestor in self.ancestors))


NO_ANCESTRY = Ancestry()


def seen_from(
    child: str, joined_at: float, parent: str, state: State, above: Sequence[Ancestor], now: float
) -> tuple[Ancestor, ...]:
    """Return a child's ancestors, given its parent's state and its parent's own ancestors."""
    # The child knows better than its parent what it has used, so its own count is left out.
    own = state.tree.counted_for(child, joined_at)
    status = state.status
    nearest = Ancestor(
        parent,
        state.branch_this_turn(now) - own,
        status.stop,
        state.tree.turn + state.top_ups.count,
        state.clock,
        state.money.kept_for_wrap_up,
        user=status.user,
        labels=status.labels,
    )
    limits = status.limits
    if limits:
        added = state.top_ups.added
        nearest = nearest._replace(
            cost=raised(limits.cost, added.cost),
            tokens=raised(limits.tokens, added.tokens),
            duration=raised(limits.duration, added.duration),
            shadow=limits.shadow,
            pause=limits.pause,
        )
    beside = state.branch(now) - own
    further_up = (ancestor._replace(others=ancestor.others + beside) for ancestor in above)
    return (nearest, *_of_its_guardrails(parent, state, own, now), *further_up)


def _of_its_guardrails(parent: str, state: State, of_the_child: Use, now: float) -> Iterator[Ancestor]:
    guarding = state.guarding
    for name, limits in guarding.stored.items():
        counts = guarding.counts(state, limits.per_turn, now)
        yield Ancestor(
            parent,
            counts.branch - of_the_child,
            stop=None,
            # A resume lets a descendant try again, since the guardrail may have been raised.
            turn=state.tree.turn + guarding.turn,
            clock=Clock(counts.started_at),
            kept=0,
            cost=limits.cost,
            tokens=limits.tokens,
            duration=limits.duration,
            shadow=limits.shadow,
            guardrail=name,
        )
