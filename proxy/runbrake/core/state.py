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
    flights: dict[str, ev.StepAdmitted] = field(default_factory=dict)

    tool_calls: int = 0
    refusals: int = 0
    tools: dict[str, ToolUse] = field(default_factory=dict)
    grants: dict[str, Grant] = field(default_factory=dict)
    seen: dict[str, Seen] = field(default_factory=dict)
    recent: dict[bool, tuple[str, ...]] = field(default_factory=dict)
    """The latest fingerprints, by `at_endpoint`: a function that calls an endpoint breaks no streak of its own."""

    edits: dict[ev.Anchor, ev.HistoryEdited] = field(default_factory=dict)
    announcements: dict[str, str] = field(default_factory=dict)

    stop: ev.Stopped | None = None
    answered: bool = False
    closed: bool = False
    counted: bool = False
    """It has been stopped or closed at least once, and so is in the trajectory metrics."""

    @property
    def tokens(self) -> int:
        return self.input + self.output

    @property
    def outcome(self) -> Outcome | None:
        if self.stop:
            return self.stop.outcome
        if self.answered:
            return Outcome.COMPLETED
        return Outcome.ABANDONED if self.closed else None

    def tool(self, name: str) -> ToolUse:
        return self.tools.get(self._counted_as(name), _UNUSED)

    def history_of(self, fingerprint: str) -> Seen:
        return self.seen.get(fingerprint, _UNSEEN)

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
                self.flights[event.step] = event
                self.steps += event.is_step
                self.answered &= not event.is_step
            case ev.StepSettled():
                self._settle_step(event)
            case ev.CallGranted():
                self._attempt(event)
                self._use(event.tool, calls=1, cost=event.cost)
                _keep(self.grants, event.grant, Grant(event, "running" if event.at_endpoint else "waiting", event.cost))
            case ev.ResultsSeen():
                for key in event.grants:
                    self.grants.pop(key, None)
            case ev.CallRefused():
                self._attempt(event)
                self._use(event.tool, refused=1)
                self.refusals += event.counts
            case ev.CallClaimed():
                if grant := self.grants.get(event.grant):
                    self.grants[event.grant] = replace(grant, status="running")
            case ev.CallSettled():
                self._settle_call(event)
            case ev.GrantsReleased():
                for key in event.grants:
                    self._release(key)
            case ev.HistoryEdited() if event.is_empty:
                self.edits.pop(event.anchor, None)
            case ev.HistoryEdited():
                _keep(self.edits, event.anchor, event)
            case ev.Announced():
                _keep(self.announcements, event.prompt, event.text)
            case ev.Opened():
                self.policy, self.labels, self.opened_at = event.policy, event.labels, self.opened_at or at
            case ev.Answered():
                self.answered = True
            case ev.Stopped():
                self.stop, self.counted = self.stop or event, True
            case ev.Closed():
                self.closed = self.counted = True
            case _:
                assert_never(event)

    def _settle_step(self, event: ev.StepSettled) -> None:
        flight = self.flights.pop(event.step, None)
        if flight and flight.is_step and event.failed:
            self.steps -= 1
        self.input += event.usage.input
        self.output += event.usage.output
        self.cost += event.cost

    def _settle_call(self, event: ev.CallSettled) -> None:
        grant = self.grants.pop(event.grant, None)
        if grant and event.paused:
            self.grants[event.grant] = Grant(grant.event, "paused", grant.cost + event.correction)
        self._use(event.tool, cost=event.correction, too_dear=event.too_dear)
        if event.result:
            _keep(self.seen, event.fingerprint, replace(self.history_of(event.fingerprint), result=event.result))

    def _attempt(self, event: ev.CallGranted | ev.CallRefused) -> None:
        self._count_attempts(event.fingerprint, 1)
        self.recent[event.at_endpoint] = (*self.recent.get(event.at_endpoint, ())[-MAX_STREAK:], event.fingerprint)

    def _release(self, key: str) -> None:
        if not (grant := self.grants.pop(key, None)):
            return
        self._use(grant.event.tool, calls=-1, cost=-grant.cost)
        self._count_attempts(grant.event.fingerprint, -1)
        recent = self.recent.get(False, ())
        if grant.event.fingerprint in recent:
            last = len(recent) - 1 - recent[::-1].index(grant.event.fingerprint)
            self.recent[False] = recent[:last] + recent[last + 1 :]

    def _count_attempts(self, fingerprint: str, change: int) -> None:
        seen = self.history_of(fingerprint)
        _keep(self.seen, fingerprint, Seen(max(0, seen.attempts + change), seen.result))

    def _use(self, tool: str, calls: int = 0, refused: int = 0, cost: int = 0, too_dear: int = 0) -> None:
        use = self.tool(tool)
        self.tools[self._counted_as(tool)] = ToolUse(
            use.calls + calls, use.refused + refused, use.cost + cost, max(use.too_dear, too_dear)
        )
        self.tool_calls += calls
        self.cost += cost

    def _counted_as(self, tool: str) -> str:
        return tool if tool in self.tools or len(self.tools) < MAX_TOOLS else OTHER_TOOLS


def _keep(table: dict[K, V], key: K, value: V) -> None:
    table.pop(key, None)
    table[key] = value
    if len(table) > MAX_REMEMBERED:
        del table[next(iter(table))]


class Draft:
    """A decision being made: the state as it would be after the events so far. The given state is never changed."""

    __slots__ = ("events", "now", "state")

    def __init__(self, state: State, now: float) -> None:
        self.state = state
        self.now = now
        self.events: list[ev.Event] = []

    def add(self, event: ev.Event) -> None:
        if not self.events:
            self.state = self.state.fork()
        self.state.apply(event, self.now)
        self.events.append(event)
