"""A trajectory in one row, for lists and charts. It is stored beside the log, and can be made again from it."""

from typing import Literal

from msgspec import Struct

from runbrake.core.state import State


class Summary(Struct, frozen=True, omit_defaults=True):
    id: str
    policy: str
    labels: dict[str, str]
    state: Literal["active", "answered", "stopped"]
    outcome: str | None
    started: float
    last: float
    steps: int
    input: int
    output: int
    cost: int
    calls: int
    refused: int
    closed: bool = False
    success: bool | None = None
    shadow_outcome: str | None = None
    unreported: bool = False
    shadowed: bool = False


def of(trajectory: str, state: State) -> Summary:
    whole = state.totals()
    return Summary(
        trajectory,
        state.status.policy or "",
        state.status.labels,
        "stopped" if state.status.stop else "answered" if state.status.answered else "active",
        state.outcome,
        state.status.started_at,
        state.last_at,
        whole.steps,
        whole.input,
        whole.output,
        whole.cost,
        sum(use.calls for use in whole.tools.values()),
        sum(use.refused for use in whole.tools.values()),
        state.closed,
        state.status.grades[-1] if state.status.grades else None,
        state.shadow.stop.code if state.shadow.stop else None,
        bool(state.status.tally) and not state.status.reported,
        state.shadow.would_have_acted,
    )
