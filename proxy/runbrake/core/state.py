"""A trajectory's state: the fold of its events."""

from dataclasses import dataclass, field
from typing import Literal, Self, TypeVar, assert_never

from msgspec import Struct
from msgspec.structs import replace

from runbrake.config.policy import MAX_STREAK
from runbrake.core import events as ev
from runbrake.core.terms import Outcome

MAX_REMEMBERED = 4096
"""Of each of: distinct calls, open grants, history edits and announcements. The oldest is forgotten first."""
MAX_MARKS = 64
MAX_AGENTS = 256
PROVISIONAL_SECONDS = 120
MAX_TOOLS = 1024
OTHER_TOOLS = "(other)"

K = TypeVar("K")
V = TypeVar("V")


class ToolUse(Struct, frozen=True):
    calls: int = 0
    refused: int = 0
    cost: int = 0
    too_dear: int = 0


class Grant(Struct, frozen=True):
    event: ev.CallGranted
    status: Literal["waiting", "running", "paused"]
    cost: int
    estimated: bool
    since: float
    rounds: int = 0
    held_until: float = 0
    """While set, the books have its cost as a hold, and not as spent."""


class Flight(Struct, frozen=True):
    event: ev.StepAdmitted
    until: float


class Seen(Struct, frozen=True):
    attempts: int = 0
    result: str = ""


_UNUSED = ToolUse()
_UNSEEN = Seen()


@dataclass
class State:
    policy: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    opened_at: float = 0
    last_at: float = 0

    steps: int = 0
    input: int = 0
    output: int = 0
    cost: int = 0
    flights: dict[str, Flight] = field(default_factory=dict)
    lapsed: dict[str, tuple[ev.StepAdmitted, ev.StepSettled]] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    """Reported input tokens, by the mark of a request's prefix."""

    tool_calls: int = 0
    refusals: int = 0
    tools: dict[str, ToolUse] = field(default_factory=dict)
    grants: dict[str, Grant] = field(default_factory=dict)
    released: dict[str, ev.CallGranted] = field(default_factory=dict)
    """By call id and fingerprint."""
    resends: dict[str, int] = field(default_factory=dict)
    seen: dict[str, Seen] = field(default_factory=dict)
    recent: dict[tuple[str, bool], tuple[str, ...]] = field(default_factory=dict)
    """The latest fingerprints, by agent and `at_endpoint`, so that a function's own requests break no streak."""

    edits: dict[ev.Anchor, ev.HistoryEdited] = field(default_factory=dict)
    chains: dict[str, ev.Chained] = field(default_factory=dict)
    insertions: dict[tuple[str, str], ev.Inserted] = field(default_factory=dict)
    announcements: dict[str, str] = field(default_factory=dict)

    spoken: str = ""
    earlier: "State | None" = None
    """Under `scope: turn`, the totals of earlier turns. The counts above are then this turn's."""

    stop: ev.Stopped | None = None
    answered: Outcome | None = None
    closed: bool = False
    counted: bool = False
    """It has been stopped or closed at least once, and so is in the trajectory metrics."""

    @property
    def tokens(self) -> int:
        return self.input + self.output

    @property
    def final_stop(self) -> ev.Stopped | None:
        """The stop, unless it is one that lifts by itself."""
        return None if self.stop and self.stop.until else self.stop

    @property
    def outcome(self) -> Outcome | None:
        if self.stop:
            return self.stop.outcome
        if self.answered:
            return self.answered
        return Outcome.ABANDONED if self.closed else None

    @property
    def held_tokens(self) -> int:
        return sum(flight.event.hold.tokens for flight in self.flights.values())

    def spent_and_held(self, now: float) -> tuple[int, int]:
        """A running call with no price is charged its most, but for a while that counts as a hold."""
        provisional = sum(
            grant.cost
            for grant in self.grants.values()
            if grant.estimated and grant.status == "running" and now < grant.since + PROVISIONAL_SECONDS
        )
        return self.cost - provisional, provisional + sum(flight.event.hold_cost for flight in self.flights.values())

    def tool(self, name: str) -> ToolUse:
        return self.tools.get(self._counted_as(name), _UNUSED)

    def history_of(self, fingerprint: str, agent: str = "") -> Seen:
        return self.seen.get(agent + fingerprint, _UNSEEN)

    def overall(self) -> "State":
        """With the counts of every turn."""
        if not (earlier := self.earlier):
            return self
        whole = self.fork()
        whole.steps, whole.input, whole.output = (
            self.steps + earlier.steps,
            self.input + earlier.input,
            self.output + earlier.output,
        )
        for name, use in earlier.tools.items():
            whole._use(name, use.calls, use.refused, use.cost)
        whole.cost, whole.earlier = self.cost + earlier.cost, None
        return whole

    def fork(self) -> Self:
        """A copy that can be changed. The values in its mappings are immutable, so they are shared."""
        copy = object.__new__(type(self))
        copy.__dict__ = {key: value.copy() if type(value) is dict else value for key, value in vars(self).items()}
        return copy

    def apply(self, event: ev.Event, at: float) -> None:
        if not isinstance(event, ev.Closed):
            self.last_at, self.closed = at, False
        match event:
            case ev.StepAdmitted():
                self.flights[event.step] = Flight(event, at + event.lease)
                self.steps += event.is_step
                self.answered = None if event.is_step else self.answered
            case ev.LeaseRenewed():
                if flight := self.flights.get(event.step):
                    self.flights[event.step] = Flight(flight.event, at + flight.event.lease)
            case ev.StepSettled():
                self._settle_step(event)
            case ev.CallGranted():
                self._grant(event, at)
            case ev.ResultsSeen():
                for key in event.grants:
                    if (grant := self.grants.pop(key, None)) and (result := (event.results or {}).get(key)):
                        self._note_result(grant.event.fingerprint, grant.event.agent, result)
            case ev.CallRefused():
                self._attempt(event)
                self._use(event.tool, refused=1)
                self.refusals += event.counts
            case ev.CallClaimed():
                if grant := self.grants.get(event.grant):
                    status: Literal["waiting", "running"] = "waiting" if event.withdrawn else "running"
                    self.grants[event.grant] = replace(
                        grant, status=status, since=at, rounds=grant.rounds + event.withdrawn
                    )
            case ev.HoldCharged():
                if grant := self.grants.get(event.grant):
                    self.grants[event.grant] = replace(grant, held_until=0)
            case ev.CallSettled():
                self._settle_call(event)
            case ev.GrantsReleased():
                _keep(self.resends, event.request, self.resends.get(event.request, 0) + 1)
                for key in event.grants:
                    self._release(key)
            case ev.HistoryEdited() if event.is_empty:
                self.edits.pop(event.anchor, None)
            case ev.HistoryEdited():
                _keep(self.edits, event.anchor, event)
            case ev.Chained():
                _keep(self.chains, event.seen, event)
            case ev.Inserted():
                _keep(self.insertions, (event.prefix, event.before), event)
            case ev.UserSpoke():
                self.spoken = event.request
                if event.afresh:
                    self._start_turn(at)
            case ev.Announced():
                _keep(self.announcements, event.prompt, event.text)
            case ev.Opened():
                self.policy, self.labels, self.opened_at = event.policy, event.labels, self.opened_at or at
            case ev.Answered():
                self.answered = event.outcome
            case ev.Stopped():
                self.stop, self.counted = self.final_stop or event, True
            case ev.Lifted():
                self.stop = self.final_stop
            case ev.Overshot():
                pass
            case ev.Closed():
                self.closed = self.counted = True
            case _:
                assert_never(event)

    def _start_turn(self, at: float) -> None:
        whole = self.overall()
        self.earlier = State(
            steps=whole.steps, input=whole.input, output=whole.output, cost=whole.cost, tools=dict(whole.tools)
        )
        self.steps = self.input = self.output = self.cost = self.tool_calls = self.refusals = 0
        self.tools, self.seen, self.recent, self.released = {}, {}, {}, {}
        self.grants = {key: grant for key, grant in self.grants.items() if grant.status == "running"}
        self.opened_at, self.stop, self.answered = at, None, None

    def _settle_step(self, event: ev.StepSettled) -> None:
        admitted = flight.event if (flight := self.flights.pop(event.step, None)) else None
        if lapsed := self.lapsed.pop(event.step, None):
            admitted = lapsed[0]
            self._charge(lapsed[1], -1)
            if self.stop and self.stop.outcome in (Outcome.COST_LIMIT, Outcome.TOKEN_LIMIT):
                self.stop = None  # it may have rested on that charge, so the next request decides anew
        self._charge(event, 1)
        if admitted and event.lapsed:
            _keep(self.lapsed, event.step, (admitted, event))
        if admitted and admitted.is_step and event.failed:
            self.steps -= 1
        for mark in event.marks:
            _keep(
                self.counts,
                mark,
                event.usage.tokens if mark.startswith(ev.REPLY_MARK) else event.usage.input,
                MAX_MARKS,
            )

    def _charge(self, event: ev.StepSettled, sign: int) -> None:
        self.input += sign * event.usage.input
        self.output += sign * event.usage.output
        self.cost += sign * event.cost

    def _grant(self, event: ev.CallGranted, at: float) -> None:
        self._attempt(event)
        self._use(event.tool, calls=1, cost=event.cost)
        self.released.pop(event.call_id + event.fingerprint, None)
        if not event.recounted:
            grant = Grant(event, "running" if event.at_endpoint else "waiting", event.cost, event.estimated, at)
            grant = replace(grant, held_until=at + PROVISIONAL_SECONDS) if event.is_a_hold else grant
            _keep(self.grants, event.grant, grant)

    def _settle_call(self, event: ev.CallSettled) -> None:
        grant = self.grants.pop(event.grant, None)
        if grant and event.paused:
            cost, estimated = grant.cost + event.correction, grant.estimated and not event.reported
            self.grants[event.grant] = Grant(grant.event, "paused", cost, estimated, grant.since, grant.rounds + 1)
        self._use(event.tool, cost=event.correction, too_dear=event.too_dear)
        if event.result:
            self._note_result(event.fingerprint, grant.event.agent if grant else "", event.result)

    def _note_result(self, fingerprint: str, agent: str, result: str) -> None:
        _keep(self.seen, agent + fingerprint, replace(self.history_of(fingerprint, agent), result=result))

    def _attempt(self, event: ev.CallGranted | ev.CallRefused) -> None:
        self._count_attempts(event, 1)
        recent = self.recent.get(lane := (event.agent, event.at_endpoint), ())
        if not event.at_endpoint and recent[-1:] != (event.fingerprint,):
            self.recent.pop(("", True), None)  # the model has moved on, whatever its functions send
        _keep(self.recent, lane, (*recent[-MAX_STREAK:], event.fingerprint), MAX_AGENTS)

    def _release(self, key: str) -> None:
        if not (grant := self.grants.pop(key, None)):
            return
        event = grant.event
        self._use(event.tool, calls=-1, cost=-grant.cost)
        self._count_attempts(event, -1)
        if event.call_id:
            _keep(self.released, event.call_id + event.fingerprint, event)
        recent = self.recent.get(lane := (event.agent, event.at_endpoint), ())
        if event.fingerprint in recent:
            last = len(recent) - 1 - recent[::-1].index(event.fingerprint)
            self.recent[lane] = recent[:last] + recent[last + 1 :]

    def _count_attempts(self, event: ev.CallGranted | ev.CallRefused, change: int) -> None:
        seen = self.history_of(event.fingerprint, event.agent)
        _keep(self.seen, event.agent + event.fingerprint, Seen(max(0, seen.attempts + change), seen.result))

    def _use(self, tool: str, calls: int = 0, refused: int = 0, cost: int = 0, too_dear: int = 0) -> None:
        use = self.tool(tool)
        self.tools[self._counted_as(tool)] = ToolUse(
            use.calls + calls, use.refused + refused, use.cost + cost, max(use.too_dear, too_dear)
        )
        self.tool_calls += calls
        self.cost += cost

    def _counted_as(self, tool: str) -> str:
        return tool if tool in self.tools or len(self.tools) < MAX_TOOLS else OTHER_TOOLS


def _keep(table: dict[K, V], key: K, value: V, most: int = MAX_REMEMBERED) -> None:
    table.pop(key, None)
    table[key] = value
    if len(table) > most:
        del table[next(iter(table))]
