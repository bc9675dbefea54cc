"""A trajectory's tool calls: how many were granted and refused, what they cost, and which are still open."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Literal

from msgspec import Struct
from msgspec.structs import replace

from runbrake.bounded import BoundedMap
from runbrake.core import events as ev
from runbrake.core.loops.sketches import ResultSketch
from runbrake.core.state.part import Fold, Part, table
from runbrake.core.state.totals import UNUSED, ToolUse, add_use, counted_as

if TYPE_CHECKING:
    from runbrake.core.state import State

MAX_CALL_IDS = 256
PROVISIONAL_SECONDS = 120
"""A running call with no price is charged its most. For this long, that charge counts as a hold."""


class Grant(Struct, frozen=True):
    """A call that is allowed, and whose result has not come."""

    event: ev.CallGranted
    status: Literal["waiting", "running", "paused"]
    """`waiting` for the agent to run it, `running` at a tool endpoint, or `paused` because the tool wants input."""
    cost: int
    estimated: bool
    since: float
    rounds: int = 0
    """How often the call has been to its endpoint and must come again."""
    held_until: float = 0
    """While this is set, the shared budgets have the call's cost as a hold, and not as spent."""
    failures: int = 0
    """How often in a row its tool had failed when it left."""
    reported: bool = False
    """Its tool has reported a cost."""


@dataclass
class Calls(Part):
    granted: int = 0
    refusals: int = 0
    """The refusals that count towards `limits.refusals`."""
    last_refusal: ev.CallRefused | None = None
    cost: int = 0
    tools: dict[str, ToolUse] = field(default_factory=dict)

    grants: BoundedMap[str, Grant] = table()
    released: BoundedMap[str, ev.CallGranted] = table()
    """Grants that were given back because their reply seemed lost, by call id and fingerprint."""
    resends: BoundedMap[str, int] = table()
    """How often each request was taken to have lost its reply."""
    tool_by_call_id: BoundedMap[str, str] = table(MAX_CALL_IDS)

    def tool(self, name: str) -> ToolUse:
        return self.tools.get(counted_as(self.tools, name), UNUSED)

    def waiting(self) -> dict[str, ev.CallGranted]:
        """Return the grants that the agent has yet to run, by their keys."""
        return {key: grant.event for key, grant in self.grants.items() if grant.status == "waiting"}

    def provisional_cost(self, now: float) -> int:
        """Return the part of `cost` that running calls may yet correct."""
        if not self.cost:
            return 0
        return sum(
            grant.cost
            for grant in self.grants.values()
            if grant.estimated and grant.status == "running" and now < grant.since + PROVISIONAL_SECONDS
        )

    def next_turn(self, at: float) -> "Calls":
        fresh = Calls(resends=self.resends, tool_by_call_id=self.tool_by_call_id)
        # A running call must still be settled.
        fresh.grants.update((key, grant) for key, grant in self.grants.items() if grant.status == "running")
        return fresh

    def _grant(self, event: ev.CallGranted, at: float, state: "State") -> None:
        self.tool_by_call_id.put(event.call_id, event.tool)
        self._count(event.tool, ToolUse(calls=1, cost=event.cost))
        self.released.pop(event.call_id + event.fingerprint, None)
        if event.recounted:
            return
        grant = Grant(event, "waiting", event.cost, event.estimated, since=at)
        if event.at_endpoint:
            grant = replace(grant, status="running", failures=state.failures.of_tool(event.tool).count)
        if event.is_a_hold:
            grant = replace(grant, held_until=at + PROVISIONAL_SECONDS)
        self.grants.put(event.grant, grant)

    def _refuse(self, event: ev.CallRefused, at: float, state: "State") -> None:
        self._count(event.tool, ToolUse(refused=1))
        self.last_refusal = event
        if event.counts:
            self.refusals += 1

    def _claim(self, event: ev.CallClaimed, at: float, state: "State") -> None:
        grant = self.grants.get(event.grant)
        if not grant:
            return
        grant = replace(grant, since=at, failures=state.failures.of_tool(grant.event.tool).count)
        if event.traceparent:
            # The span that runs the tool says more than the one that asked the model.
            grant = replace(grant, event=replace(grant.event, traceparent=event.traceparent))
        if event.withdrawn:
            self.grants[event.grant] = replace(grant, status="waiting", rounds=grant.rounds + 1)
        else:
            self.grants[event.grant] = replace(grant, status="running")

    def _charge_hold(self, event: ev.HoldCharged, at: float, state: "State") -> None:
        if event.grant in self.grants:
            self.grants[event.grant] = replace(self.grants[event.grant], held_until=0)

    def _settle(self, event: ev.CallSettled, at: float, state: "State") -> None:
        self._count(event.tool, ToolUse(cost=event.correction, too_dear=event.too_dear))
        grant = self.grants.pop(event.grant, None)
        if not grant:
            return
        if event.paused:
            cost = grant.cost + event.correction
            estimated = grant.estimated and not event.reported
            paused = Grant(grant.event, "paused", cost, estimated, grant.since, grant.rounds + 1)
            self.grants.put(event.grant, replace(paused, reported=grant.reported or event.reported))
        else:
            self._note_result(grant.event.tool, event.sketch)

    def _see_results(self, event: ev.ResultsSeen, at: float, state: "State") -> None:
        sketches = event.sketches or {}
        for key in event.grants:
            grant = self.grants.pop(key, None)
            if grant:
                self._note_result(grant.event.tool, sketches.get(key))

    def _release(self, event: ev.GrantsReleased, at: float, state: "State") -> None:
        self.resends.put(event.request, self.resends.get(event.request, 0) + 1)
        for key in event.grants:
            grant = self.grants.pop(key, None)
            if not grant:
                continue
            granted = grant.event
            self._count(granted.tool, ToolUse(calls=-1, cost=-grant.cost))
            # The reply may have arrived after all. If the call's result then comes, the call is counted again.
            if granted.call_id and not event.refused:
                self.released.put(granted.call_id + granted.fingerprint, granted)

    def _count(self, tool: str, use: ToolUse) -> None:
        add_use(self.tools, tool, use)
        self.granted += use.calls
        self.cost += use.cost

    def _note_result(self, tool: str, sketch: ResultSketch | None) -> None:
        use = self.tools.get(tool)
        if use and sketch is not None:
            self.tools[tool] = replace(use, errors=use.errors + 1 if sketch.failed else 0)

    FOLDS: ClassVar[dict[type, Fold]] = {
        ev.CallGranted: _grant,
        ev.CallRefused: _refuse,
        ev.CallClaimed: _claim,
        ev.HoldCharged: _charge_hold,
        ev.CallSettled: _settle,
        ev.ResultsSeen: _see_results,
        ev.GrantsReleased: _release,
    }
