"""A trajectory's state: the fold of its events."""

from dataclasses import dataclass, field
from typing import Literal, Self, TypeVar, assert_never

from msgspec.structs import replace

from runbrake.config.policy import MAX_STREAK
from runbrake.core import events as ev
from runbrake.core.entries import Flight, Grant, LoopScope, Place, Seen, Tally, ToolUse
from runbrake.core.failures import NO_FAILURES, Failures
from runbrake.core.loops.sketches import ResultSketch
from runbrake.core.loops.window import CallWindow
from runbrake.core.types import Outcome

# A table that is full forgets its oldest entry.
MAX_REMEMBERED = 4096
"""For each table with no bound of its own, such as distinct calls, open grants and history edits."""
MAX_AGENTS = 256
"""Sub-agents, or their lanes, whose loops are watched."""
MAX_CALL_IDS = 256
MAX_WITNESSED = 256
MAX_MARKS = 64
MAX_TURNS = 64
MAX_TWINS = 8
"""Earlier places of turns with one digest."""
MAX_FAILING = 1024
"""Upstreams and tools with a run of failures."""

MAX_TOOLS = 1024
"""No tool's count is forgotten, so any further tools are counted together."""
OTHER_TOOLS = "(other)"
PROVISIONAL_SECONDS = 120

K = TypeVar("K")
V = TypeVar("V")


_UNUSED = ToolUse()
_UNSEEN = Seen()
_NO_TRAIL = CallWindow()
_OWN_REQUESTS = LoopScope("", True)


@dataclass
class State:
    policy: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    keep: float = 0
    started_at: float = 0
    opened_at: float = 0
    """Of this turn."""
    last_at: float = 0
    newest_at: float = 0
    """Unlike `last_at`, it never goes back with a clock."""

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
    recent: dict[LoopScope, tuple[str, ...]] = field(default_factory=dict)
    """The latest fingerprints."""
    trails: dict[LoopScope, CallWindow] = field(default_factory=dict)
    replies: dict[str, ev.Replied] = field(default_factory=dict)
    """Each agent's last reply with no call, until a user's message answers it."""
    failures: dict[tuple[str, str], Failures] = field(default_factory=dict)
    called: dict[str, str] = field(default_factory=dict)
    """The tools of the latest calls, by call id."""
    turns: dict[str, tuple[Place, ...]] = field(default_factory=dict)
    """Where the latest turns should stand, by digest."""
    amendments: dict[tuple[str, int], ev.Amended] = field(default_factory=dict)

    edits: dict[ev.Anchor, ev.HistoryEdited] = field(default_factory=dict)
    chains: dict[str, ev.Chained] = field(default_factory=dict)
    insertions: dict[tuple[str, str], ev.Inserted] = field(default_factory=dict)
    announcements: dict[str, str] = field(default_factory=dict)

    spoken: str = ""
    earlier: "State | None" = None
    """Under `scope: turn`, the totals of earlier turns. The counts above are then this turn's."""

    witnessed: dict[str, ev.Witnessed] = field(default_factory=dict)
    revisions: int = 0
    """Of the answer at hand."""
    extra_steps: int = 0
    critique: ev.Critiqued | None = None
    kept: int = 0
    wrapped_up: bool = False
    shadow_refusals: int = 0
    shadowed: bool = False
    """Shadow mode would have refused something, or stopped it, in any turn."""
    shadow_stop: ev.Shadowed | None = None
    grades: tuple[bool, ...] = ()
    """Each ground truth that it was given, the latest last."""

    stop: ev.Stopped | None = None
    answered: Outcome | None = None
    resumed_from: Outcome | None = None
    """It stands again if no step follows."""
    closed: bool = False
    tally: Tally | None = None
    reported: bool = False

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

    def trail(self, scope: LoopScope) -> CallWindow:
        return self.trails.get(scope, _NO_TRAIL)

    def step_in(self, scope: LoopScope) -> int:
        return 0 if scope.at_endpoint else self.steps

    def failures_of(self, kind: Literal["upstream", "tool"], name: str) -> Failures:
        return self.failures.get((kind, name), NO_FAILURES)

    def overall(self) -> "State":
        """With the counts of every turn."""
        if not (earlier := self.earlier):
            return self
        whole = self.fork()
        whole.steps += earlier.steps
        whole.input += earlier.input
        whole.output += earlier.output
        for name, use in earlier.tools.items():
            whole._use(name, use.calls, use.refused, use.cost)
        whole.cost, whole.earlier = self.cost + earlier.cost, None
        return whole

    def fork(self) -> Self:
        """A copy that can be changed. The values in its mappings are immutable, so they are shared."""
        copy = object.__new__(type(self))
        values = copy.__dict__ = vars(self).copy()
        for key in _TABLES:
            values[key] = values[key].copy()
        return copy

    def apply(self, event: ev.Event, at: float) -> None:
        self.newest_at = max(self.newest_at, at)
        if not isinstance(event, ev.Closed | ev.Graded | ev.Reported):
            self.last_at, self.closed = at, False
        match event:
            case ev.StepAdmitted():
                self._admit_step(event, at)
            case ev.LeaseRenewed():
                if flight := self.flights.get(event.step):
                    self.flights[event.step] = replace(flight, until=at + flight.event.lease)
            case ev.StepSettled():
                self._settle_step(event, at)
            case ev.CallGranted():
                self._grant(event, at)
            case ev.ResultsSeen():
                for key in event.grants:
                    self._see_result(key, (event.results or {}).get(key, ""), (event.sketches or {}).get(key), at)
            case ev.Replied():
                self._note_reply(event, at)
            case ev.CallRefused():
                self._attempt(event, at)
                self._use(event.tool, refused=1)
                self.refusals += event.counts
            case ev.CallClaimed():
                self._claim(event, at)
            case ev.HoldCharged():
                if grant := self.grants.get(event.grant):
                    self.grants[event.grant] = replace(grant, held_until=0)
            case ev.CallSettled():
                self._settle_call(event, at)
            case ev.GrantsReleased():
                _keep(self.resends, event.request, self.resends.get(event.request, 0) + 1)
                for key in event.grants:
                    self._release(key, may_have_run=not event.refused)
            case ev.HistoryEdited() if event.is_empty:
                self.edits.pop(event.anchor, None)
            case ev.HistoryEdited():
                _keep(self.edits, event.anchor, event)
            case ev.Chained():
                _keep(self.chains, event.seen, event)
            case ev.Inserted():
                _keep(self.insertions, (event.prefix, event.before), event)
            case ev.Amended():
                _keep(self.amendments, (event.message, event.position), event)
            case ev.TurnDelivered() | ev.Truncated():
                places = (*self.turns.get(event.turn, ())[-MAX_TWINS:], Place(event.position, event.depth))
                _keep(self.turns, event.turn, places, MAX_TURNS)
            case ev.UserSpoke():
                self.spoken = event.request
                if event.afresh:
                    self._start_turn(at)
            case ev.Announced():
                _keep(self.announcements, event.prompt, event.text)
            case ev.Opened():
                self.policy, self.labels, self.opened_at = event.policy, event.labels, self.opened_at or at
                self.started_at, self.keep = self.started_at or at, event.keep
            case ev.Answered():
                self.answered, self.revisions, self.critique = event.outcome, 0, None
            case ev.Critiqued():
                self.critique = event
                self.revisions += event.revises
                self.extra_steps += event.revises
            case ev.Witnessed():
                _keep(self.witnessed, event.reply, event, MAX_WITNESSED)
            case ev.Shadowed():
                self.shadow_refusals += event.counts
                self.shadowed |= event.action != "notice"
                self.shadow_stop = self.shadow_stop or (event if event.action == "stop" else None)
            case ev.Graded():
                self.grades = (*(each for each in self.grades if each != event.success), event.success)
            case ev.Resumed():
                self.resumed_from = self.answered
                self._start_turn(at)
            case ev.Stopped():
                self.stop = event if event.outcome is Outcome.KILLED else self.final_stop or event
                self._take_tally()
            case ev.Lifted():
                self.stop = self.final_stop
            case ev.Overshot() | ev.Transcribed():
                pass
            case ev.Closed():
                self.closed, self.answered = True, self.answered or self.resumed_from
                self._take_tally()
            case ev.Reported():
                self.reported = True
            case _:
                assert_never(event)

    def _take_tally(self) -> None:
        if not self.tally and self.policy and self.outcome:
            whole, seconds = self.overall(), self.last_at - self.started_at
            self.tally = Tally(self.policy, self.outcome, whole.steps, whole.tokens, whole.cost, seconds)

    def _start_turn(self, at: float) -> None:
        whole = self.overall()
        self.earlier = State(
            steps=whole.steps, input=whole.input, output=whole.output, cost=whole.cost, tools=dict(whole.tools)
        )
        self.steps = self.input = self.output = self.cost = self.tool_calls = self.refusals = 0
        self.tools, self.seen, self.recent, self.released = {}, {}, {}, {}
        self.trails, self.replies, self.failures = {}, {}, {}
        self.grants = {key: grant for key, grant in self.grants.items() if grant.status == "running"}
        self.revisions = self.extra_steps = self.kept = self.shadow_refusals = 0
        self.opened_at, self.stop, self.answered = at, None, None
        self.critique, self.shadow_stop, self.wrapped_up = None, None, False

    def _leaves(self, kind: Literal["upstream", "tool"], name: str, at: float) -> int:
        """A call leaves. Returns the failures in a row that it follows."""
        if (kind, name) in self.failures:
            self.failures[kind, name] = self.failures[kind, name].as_of(at)
        return self.failures_of(kind, name).count

    def _admit_step(self, event: ev.StepAdmitted, at: float) -> None:
        self.flights[event.step] = Flight(event, at + event.lease, self._leaves("upstream", event.upstream, at))
        self.wrapped_up |= event.purpose == "wrap_up"
        if event.is_step:
            self.steps += 1
            self.kept = event.kept
            self.answered = self.resumed_from = None

    def _settle_step(self, event: ev.StepSettled, at: float) -> None:
        flight = self.flights.pop(event.step, None)
        admitted = flight.event if flight else None
        if flight and event.upstream in ("failed", "left"):
            name, request = flight.event.upstream, flight.event.request
            cause = ev.OUTAGE if event.upstream == "failed" else request
            failures = self.failures_of("upstream", name).after(flight.failures, at, cause, request, event.retry_after)
            _keep(self.failures, ("upstream", name), failures, MAX_FAILING)
        elif flight and event.upstream:
            self.failures.pop(("upstream", flight.event.upstream), None)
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
            tokens = event.usage.tokens if mark.startswith(ev.REPLY_MARK) else event.usage.input
            _keep(self.counts, mark, tokens, MAX_MARKS)

    def _charge(self, event: ev.StepSettled, sign: int) -> None:
        self.input += sign * event.usage.input
        self.output += sign * event.usage.output
        self.cost += sign * event.cost

    def _grant(self, event: ev.CallGranted, at: float) -> None:
        self._attempt(event, at)
        _keep(self.called, event.call_id, event.tool, MAX_CALL_IDS)
        self._use(event.tool, calls=1, cost=event.cost)
        self.released.pop(event.call_id + event.fingerprint, None)
        if not event.recounted:
            grant = Grant(
                event,
                "running" if event.at_endpoint else "waiting",
                event.cost,
                event.estimated,
                since=at,
                held_until=at + PROVISIONAL_SECONDS if event.is_a_hold else 0,
                failures=self._leaves("tool", event.tool, at) if event.at_endpoint else 0,
            )
            _keep(self.grants, event.grant, grant)

    def _claim(self, event: ev.CallClaimed, at: float) -> None:
        if grant := self.grants.get(event.grant):
            self.grants[event.grant] = replace(
                grant,
                status="waiting" if event.withdrawn else "running",
                since=at,
                rounds=grant.rounds + event.withdrawn,
                failures=self._leaves("tool", grant.event.tool, at),
            )

    def _settle_call(self, event: ev.CallSettled, at: float) -> None:
        grant = self.grants.pop(event.grant, None)
        if grant and event.paused:
            cost, estimated = grant.cost + event.correction, grant.estimated and not event.reported
            self.grants[event.grant] = Grant(grant.event, "paused", cost, estimated, grant.since, grant.rounds + 1)
        self._use(event.tool, cost=event.correction, too_dear=event.too_dear)
        if grant and not event.paused:
            self._note_result(grant.event, event.result, event.sketch, at)
        if grant and event.cause:
            failures = self.failures_of("tool", event.tool).after(
                grant.failures, at, event.cause, event.fingerprint, event.retry_after
            )
            _keep(self.failures, ("tool", event.tool), failures, MAX_FAILING)
        elif not event.failed:
            self.failures.pop(("tool", event.tool), None)

    def _note_reply(self, event: ev.Replied, at: float) -> None:
        scope = LoopScope(event.agent, at_endpoint=False)
        trail = self.trail(scope).asked(event.key, "", event.sketch, self.steps, at, refused=False)
        _keep(self.replies, event.agent, event, MAX_AGENTS)
        _keep(self.trails, scope, trail, MAX_AGENTS)

    def _see_result(self, key: str, text: str, sketch: ResultSketch | None, at: float) -> None:
        if grant := self.grants.pop(key, None):
            self._note_result(grant.event, text, sketch, at)
        elif reply := next((each for each in self.replies.values() if each.key == key), None):
            del self.replies[reply.agent]
            self._extend_trail(LoopScope(reply.agent, False), key, sketch, at)

    def _note_result(self, call: ev.CallGranted, text: str, sketch: ResultSketch | None, at: float) -> None:
        if text:
            seen = replace(self.history_of(call.fingerprint, call.agent), result=text)
            _keep(self.seen, call.agent + call.fingerprint, seen)
        if sketch is not None and (use := self.tools.get(call.tool)):
            self.tools[call.tool] = replace(use, errors=use.errors + 1 if sketch.failed else 0)
        self._extend_trail(LoopScope(call.agent, call.at_endpoint), call.grant, sketch, at)

    def _extend_trail(self, scope: LoopScope, key: str, sketch: ResultSketch | None, at: float) -> None:
        if sketch is not None and scope in self.trails:
            self.trails[scope] = self.trails[scope].answered(key, sketch, at)

    def _attempt(self, event: ev.CallGranted | ev.CallRefused, at: float) -> None:
        self._count_attempts(event, 1)
        recent = self.recent.get(scope := LoopScope(event.agent, event.at_endpoint), ())
        if not event.at_endpoint and recent[-1:] != (event.fingerprint,):
            self.recent.pop(_OWN_REQUESTS, None)  # the model has moved on, whatever its functions send
            self.trails.pop(_OWN_REQUESTS, None)
        _keep(self.recent, scope, (*recent[-MAX_STREAK:], event.fingerprint), MAX_AGENTS)
        if event.sketch is not None and not event.exempt:
            key = event.grant if isinstance(event, ev.CallGranted) else ""
            trail = self.trail(scope).asked(key, event.tool, event.sketch, self.step_in(scope), at, refused=not key)
            _keep(self.trails, scope, trail, MAX_AGENTS)

    def _release(self, key: str, may_have_run: bool) -> None:
        if not (grant := self.grants.pop(key, None)):
            return
        event = grant.event
        self._use(event.tool, calls=-1, cost=-grant.cost)
        self._count_attempts(event, -1)
        if event.call_id and may_have_run:
            _keep(self.released, event.call_id + event.fingerprint, event)
        recent = self.recent.get(scope := LoopScope(event.agent, event.at_endpoint), ())
        if event.fingerprint in recent:
            last = len(recent) - 1 - recent[::-1].index(event.fingerprint)
            self.recent[scope] = recent[:last] + recent[last + 1 :]
        if scope in self.trails:
            self.trails[scope] = self.trails[scope].without(key)

    def _count_attempts(self, event: ev.CallGranted | ev.CallRefused, change: int) -> None:
        seen = self.history_of(event.fingerprint, event.agent)
        _keep(self.seen, event.agent + event.fingerprint, Seen(max(0, seen.attempts + change), seen.result))

    def _use(self, tool: str, calls: int = 0, refused: int = 0, cost: int = 0, too_dear: int = 0) -> None:
        use = self.tool(tool)
        self.tools[self._counted_as(tool)] = ToolUse(
            use.calls + calls, use.refused + refused, use.cost + cost, max(use.too_dear, too_dear), use.errors
        )
        self.tool_calls += calls
        self.cost += cost

    def _counted_as(self, tool: str) -> str:
        return tool if tool in self.tools or len(self.tools) < MAX_TOOLS else OTHER_TOOLS


_TABLES = [key for key, value in vars(State()).items() if isinstance(value, dict)]


def _keep(table: dict[K, V], key: K, value: V, most: int = MAX_REMEMBERED) -> None:
    table.pop(key, None)
    table[key] = value
    if len(table) > most:
        del table[next(iter(table))]
