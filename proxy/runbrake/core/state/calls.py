"""A trajectory's tool calls: how many were granted and refused, what they cost, and which are still open."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from msgspec.structs import replace

from runbrake.bounded import BoundedMap
from runbrake.core import events as ev
from runbrake.core.loops.sketches import ResultSketch
from runbrake.core.state.grants import (
    ACTIVE,
    Grant,
    Index,
    Label,
    Latest,
    file,
    indexes_of,
    labels_of,
    new_index,
    number_of,
    unfile,
)
from runbrake.core.state.part import Fold, Part, table
from runbrake.core.state.totals import UNUSED, ToolUse, add_use, counted_as

if TYPE_CHECKING:
    from runbrake.core.state import State

MAX_CALL_IDS = 256
FEW_GRANTS = 16
"""So many open grants are looked through sooner than they are indexed."""
PROVISIONAL_SECONDS = 120
"""A running call with no price is charged its most. For this long, that charge counts as a hold."""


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

    last_number: int = 0
    _by_label: Index[Label] = field(default_factory=new_index, compare=False, repr=False)
    """The indexes follow from `grants`, and are in no snapshot. While this one is empty, neither is in use."""
    _waiting_by_id: Index[str] = field(default_factory=new_index, compare=False, repr=False)

    def tool(self, name: str) -> ToolUse:
        return self.tools.get(counted_as(self.tools, name), UNUSED)

    def candidates(self, label: Label) -> Sequence[Grant]:
        """Return the grants that have this label, the oldest first. Others may be among them, so check each."""
        if not self._has_an_index():
            return list(self.grants.values())
        return self._by_label.get(label, ())

    def candidates_for_any(self, labels: Iterable[Label]) -> Sequence[Grant]:
        """Do the same for several labels."""
        if not self._has_an_index():
            return list(self.grants.values())
        found = {grant.number: grant for label in labels for grant in self._by_label.get(label, ())}
        return sorted(found.values(), key=number_of)

    def waiting_with_id(self, call_id: str) -> Sequence[Grant]:
        """Return the grants with this call id that the agent has yet to run, the oldest first."""
        if self._has_an_index():
            return self._waiting_by_id.get(call_id, ())
        return [each for each in self.grants.values() if each.event.call_id == call_id and each.status == "waiting"]

    def waiting(self) -> Mapping[str, ev.CallGranted]:
        """Return the latest call with each id that the agent has yet to run."""
        if self._has_an_index():
            return Latest(self._waiting_by_id)
        return {grant.event.call_id: grant.event for grant in self.grants.values() if grant.status == "waiting"}

    def _has_an_index(self) -> bool:
        """Make the indexes once they are first of use, so that the fold of a whole log does not pay for them."""
        if not self._by_label and len(self.grants) > FEW_GRANTS:
            self._by_label, self._waiting_by_id = indexes_of(self.grants.values())
        return bool(self._by_label)

    def provisional_cost(self, now: float) -> int:
        """Return the part of `cost` that running calls may yet correct."""
        if not self.cost:
            return 0
        return sum(
            grant.cost
            for grant in self.candidates(ACTIVE)
            if grant.estimated and grant.status == "running" and now < grant.since + PROVISIONAL_SECONDS
        )

    def next_turn(self, at: float) -> "Calls":
        fresh = Calls(resends=self.resends, tool_by_call_id=self.tool_by_call_id, last_number=self.last_number)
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
        self._open(grant)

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
            self._change(replace(grant, status="waiting", rounds=grant.rounds + 1))
        else:
            self._change(replace(grant, status="running"))

    def _charge_hold(self, event: ev.HoldCharged, at: float, state: "State") -> None:
        if event.grant in self.grants:
            self._change(replace(self.grants[event.grant], held_until=0))

    def _settle(self, event: ev.CallSettled, at: float, state: "State") -> None:
        self._count(event.tool, ToolUse(cost=event.correction, too_dear=event.too_dear))
        grant = self._close(event.grant)
        if not grant:
            return
        if event.paused:
            cost = grant.cost + event.correction
            estimated = grant.estimated and not event.reported
            paused = Grant(grant.event, "paused", cost, estimated, grant.since, grant.rounds + 1)
            self._open(replace(paused, reported=grant.reported or event.reported))
        else:
            self._note_result(grant.event.tool, event.sketch)

    def _see_results(self, event: ev.ResultsSeen, at: float, state: "State") -> None:
        sketches = event.sketches or {}
        for key in event.grants:
            grant = self._close(key)
            if grant:
                self._note_result(grant.event.tool, sketches.get(key))

    def _release(self, event: ev.GrantsReleased, at: float, state: "State") -> None:
        self.resends.put(event.request, self.resends.get(event.request, 0) + 1)
        for key in event.grants:
            grant = self._close(key)
            if not grant:
                continue
            granted = grant.event
            self._count(granted.tool, ToolUse(calls=-1, cost=-grant.cost))
            # The reply may have arrived after all. If the call's result then comes, the call is counted again.
            if granted.call_id and not event.refused:
                self.released.put(granted.call_id + granted.fingerprint, granted)

    def _open(self, grant: Grant) -> None:
        """Add the grant as the newest."""
        self._close(grant.event.grant)
        if len(self.grants) >= self.grants.bound:
            self._close(self.grants.oldest())
        self.last_number += 1
        grant = replace(grant, number=self.last_number)
        self.grants.put(grant.event.grant, grant)
        if self._by_label:
            self._index(file, grant)

    def _change(self, grant: Grant) -> None:
        if self._by_label:
            self._index(unfile, self.grants[grant.event.grant])
            self._index(file, grant)
        self.grants[grant.event.grant] = grant

    def _close(self, key: str) -> Grant | None:
        grant = self.grants.pop(key, None)
        if grant and self._by_label:
            self._index(unfile, grant)
        return grant

    def _index(self, change: Callable[[Index[Any], Any, Grant], None], grant: Grant) -> None:
        for label in labels_of(grant):
            change(self._by_label, label, grant)
        if grant.status == "waiting":
            change(self._waiting_by_id, grant.event.call_id, grant)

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
