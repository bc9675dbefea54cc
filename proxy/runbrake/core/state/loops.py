"""What the loop rules remember of a trajectory's calls and their results."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from msgspec import Struct

from runbrake.bounded import BoundedMap
from runbrake.config.policy import MAX_STREAK
from runbrake.core import events as ev
from runbrake.core.loops.sketches import ResultSketch
from runbrake.core.loops.window import CallWindow
from runbrake.core.state.part import Fold, Part, table

if TYPE_CHECKING:
    from runbrake.core.state import State

MAX_SCOPES = 256
"""The bound on the conversations whose loops are watched."""


class LoopScope(NamedTuple):
    """Whose calls are compared with each other.

    Each conversation is judged by itself, and the calls in its replies apart from the requests that its functions make.
    """

    agent: str
    at_endpoint: bool


class Seen(Struct, frozen=True):
    """What is known of one tool with one set of arguments."""

    attempts: int = 0
    result: str = ""


_UNSEEN = Seen()
_EMPTY_WINDOW = CallWindow()
_MAIN_AGENTS_REQUESTS = LoopScope("", at_endpoint=True)


@dataclass
class Loops(Part):
    seen: BoundedMap[str, Seen] = table()
    recent: BoundedMap[LoopScope, tuple[str, ...]] = table(MAX_SCOPES)
    """The fingerprints of the latest calls, for `loops.identical`."""
    windows: BoundedMap[LoopScope, CallWindow] = table(MAX_SCOPES)
    """The latest calls with their results, for `loops.no_progress`."""
    replies: BoundedMap[str, ev.Replied] = table(MAX_SCOPES)
    """Each agent's last reply with no call, until a user's message answers it."""

    def history_of(self, fingerprint: str, agent: str = "") -> Seen:
        return self.seen.get(agent + fingerprint, _UNSEEN)

    def window(self, scope: LoopScope) -> CallWindow:
        return self.windows.get(scope, _EMPTY_WINDOW)

    def _attempt(self, event: ev.CallGranted | ev.CallRefused, at: float, state: "State") -> None:
        self._count_attempts(event, 1)
        scope = LoopScope(event.agent, event.at_endpoint)
        recent = self.recent.get(scope, ())
        if not event.at_endpoint and recent[-1:] != (event.fingerprint,):
            # The model has moved on, so what its functions send from here on is no repeat of what they sent before.
            self.recent.pop(_MAIN_AGENTS_REQUESTS, None)
            self.windows.pop(_MAIN_AGENTS_REQUESTS, None)
        self.recent.put(scope, (*recent[-MAX_STREAK:], event.fingerprint))

        if event.sketch is not None and not event.exempt:
            key = event.grant if isinstance(event, ev.CallGranted) else ""
            step = step_in(state, scope)
            self.windows.put(scope, self.window(scope).asked(key, event.tool, event.sketch, step, at, refused=not key))

    def _reply(self, event: ev.Replied, at: float, state: "State") -> None:
        scope = LoopScope(event.agent, at_endpoint=False)
        self.replies.put(event.agent, event)
        window = self.window(scope).asked(event.key, "", event.sketch, state.money.steps, at, refused=False)
        self.windows.put(scope, window)

    def _see_results(self, event: ev.ResultsSeen, at: float, state: "State") -> None:
        results = event.results or {}
        sketches = event.sketches or {}
        for key in event.grants:
            grant = state.calls.grants.get(key)
            if grant:
                self._note_result(grant.event, results.get(key, ""), sketches.get(key), at)
            else:
                self._note_answer_to_a_reply(key, sketches.get(key), at)

    def _settle(self, event: ev.CallSettled, at: float, state: "State") -> None:
        grant = state.calls.grants.get(event.grant)
        if grant and not event.paused:
            self._note_result(grant.event, event.result, event.sketch, at)

    def _release(self, event: ev.GrantsReleased, at: float, state: "State") -> None:
        for key in event.grants:
            if key in state.calls.grants:
                self._forget(state.calls.grants[key].event)

    def _forget(self, call: ev.CallGranted) -> None:
        """Take out a call that never ran, since it is no evidence of a loop."""
        self._count_attempts(call, -1)
        scope = LoopScope(call.agent, call.at_endpoint)
        recent = self.recent.get(scope, ())
        if call.fingerprint in recent:
            last = len(recent) - 1 - recent[::-1].index(call.fingerprint)
            self.recent[scope] = recent[:last] + recent[last + 1 :]
        if scope in self.windows:
            self.windows[scope] = self.windows[scope].without(call.grant)

    def _note_result(self, call: ev.CallGranted, text: str, sketch: ResultSketch | None, at: float) -> None:
        if text:
            seen = self.history_of(call.fingerprint, call.agent)
            self.seen.put(call.agent + call.fingerprint, Seen(seen.attempts, text))
        self._extend_window(LoopScope(call.agent, call.at_endpoint), call.grant, sketch, at)

    def _note_answer_to_a_reply(self, key: str, sketch: ResultSketch | None, at: float) -> None:
        for agent, reply in self.replies.items():
            if reply.key == key:
                del self.replies[agent]
                self._extend_window(LoopScope(agent, at_endpoint=False), key, sketch, at)
                return

    def _extend_window(self, scope: LoopScope, key: str, sketch: ResultSketch | None, at: float) -> None:
        if sketch is not None and scope in self.windows:
            self.windows[scope] = self.windows[scope].answered(key, sketch, at)

    def _count_attempts(self, call: ev.CallGranted | ev.CallRefused, change: int) -> None:
        seen = self.history_of(call.fingerprint, call.agent)
        self.seen.put(call.agent + call.fingerprint, Seen(max(0, seen.attempts + change), seen.result))

    FOLDS: ClassVar[dict[type, Fold]] = {
        ev.CallGranted: _attempt,
        ev.CallRefused: _attempt,
        ev.Replied: _reply,
        ev.ResultsSeen: _see_results,
        ev.CallSettled: _settle,
        ev.GrantsReleased: _release,
    }


def step_in(state: "State", scope: LoopScope) -> int:
    """Return the step that a call belongs to. A call at a tool endpoint belongs to none, which is 0."""
    if scope.at_endpoint:
        return 0
    return state.money.steps
