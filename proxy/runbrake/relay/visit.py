"""One request from the agent, and all that its handler needs."""

import asyncio
import io
import secrets
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy

from runbrake import log
from runbrake.config.live import Live
from runbrake.config.policy import Policy
from runbrake.config.schema import Config
from runbrake.config.values import may_be_secret
from runbrake.core import budgets, limits
from runbrake.core.draft import Draft
from runbrake.core.events import Opened, Stopped
from runbrake.core.faults import Cause, Fault
from runbrake.core.idle import LONGEST_CALL
from runbrake.core.state import State
from runbrake.core.terms import Outcome, excerpt
from runbrake.relay import headers
from runbrake.relay.access import Access
from runbrake.relay.in_flight import InFlight
from runbrake.relay.outlet import Outlet
from runbrake.relay.target import Target
from runbrake.relay.upstream import Client
from runbrake.relay.waiting import Waiting
from runbrake.store.journal import MAX_BACKLOG, Counters, Journal
from runbrake.wire.encodings import inflate

T = TypeVar("T")
MAX_BODY_BYTES = 64 * 2**20
ALL_BODIES_BYTES = 96 * 2**20
SMALL_BODY_BYTES = 32 * 2**10
"""These pass even then, so that a few large requests do not shut out the rest."""
UPLOAD_SECONDS = 120
_SHORTEST_SECRET = 8


@dataclass
class Services:
    """What every request shares."""

    live: Live
    labels: dict[str, str]
    journal: Journal
    client: Client
    on_unidentified: Callable[[bool], None]
    on_overhead: Callable[[str, float], None]
    allow_on_store_error: bool
    in_flight: InFlight
    body_bytes: int = 0
    chores: set[asyncio.Task[Any]] = field(default_factory=set)
    waiting: Waiting = field(default_factory=Waiting)

    def finish_later(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Runs work that must outlive its request, such as settling a call whose client has left."""
        task = asyncio.create_task(work)
        self.chores.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self.chores.discard(task)
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, Fault):
            log.logger.error("internal_error", exc_info=error)


@dataclass
class Visit:
    services: Services
    config: Config
    request: web.BaseRequest
    target: Target
    outlet: Outlet
    identified: bool
    body: bytes = b""
    """As it came, so perhaps compressed."""
    state: State = field(default_factory=State)
    """The trajectory after this request's latest decision."""
    access: Mapping[str, Access] = field(default_factory=dict)
    has_stopped: bool = False
    """It was this request that met the stop."""
    held_bytes: int = 0
    began: float = 0
    overhead: float = 0
    """Seconds before the request left, and in decisions afterwards."""
    own_request: CIMultiDictProxy[str] | None = None
    """The headers to send, for a request of runbrake's own."""

    @property
    def trajectory(self) -> str:
        return self.outlet.trajectory

    async def read_body(self) -> None:
        too_large = Fault(Cause.TOO_LARGE, f"the body is larger than {MAX_BODY_BYTES >> 20} MiB")
        if (length := self.request.content_length or 0) > MAX_BODY_BYTES:
            raise too_large
        self._hold(length)
        if self.request.headers.get("Expect", "").lower() == "100-continue" and self.request.transport:
            self.request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        content, body, size = self.request.content, io.BytesIO(), 0  # which grows in place, and is not copied
        try:
            async with asyncio.timeout(None if content.is_eof() else UPLOAD_SECONDS):
                while chunk := await content.readany():
                    body.write(chunk)
                    if (size := size + len(chunk)) > MAX_BODY_BYTES:
                        raise too_large
                    self._hold(size)
        except (TimeoutError, aiohttp.http.HttpProcessingError, web.RequestPayloadError):
            raise Fault(Cause.BAD_REQUEST, f"the body did not arrive whole within {UPLOAD_SECONDS} s") from None
        self.body, self.began = body.getvalue(), time.perf_counter()

    def _hold(self, size: int) -> None:
        if (more := size - self.held_bytes) > 0:
            if self.services.body_bytes + more > ALL_BODIES_BYTES and size > SMALL_BODY_BYTES:
                raise Fault(
                    Cause.OVERLOADED,
                    f"open requests hold the {ALL_BODIES_BYTES >> 20} MiB that runbrake has for bodies; try again",
                )
            self.services.body_bytes += more
            self.held_bytes = size

    def plain_body(self) -> bytes:
        self._hold(len(body := inflate(self.body, self.request.headers.get("Content-Encoding", ""), MAX_BODY_BYTES)))
        return body

    def is_identified(self) -> bool:
        """For a request that is counted. If it names no trajectory, that is inferred, or the request is refused."""
        settings = self.config.trajectories
        if not self.identified and settings.missing == "reject":
            how = f"send the header {settings.header}, or put /t/ID before /{self.target.name} in the base URL"
            raise Fault(Cause.BAD_REQUEST, f"the request has no trajectory id: {how}")
        return self.identified

    def policy(self, state: State) -> Policy:
        policy = self.config.policy_named(state.policy)
        if not (policy := policy or self.config.policy_for(self.services.labels, self.request.headers)):
            raise Fault(Cause.NO_POLICY, "no policy matches this request's headers and the sidecar's labels")
        return policy.acting

    def open(self, draft: Draft) -> Policy:
        policy = self.policy(draft.state)
        if policy.name != draft.state.policy:
            draft.add(Opened(policy.name, self.services.labels, self.config.trajectories.keep))
        return policy

    def counters(self, required: Callable[[Policy], bool] = lambda _: True) -> Counters | None:
        """The shared budgets that this request spends from. A stopped trajectory spends nothing, and hears its stop."""

        def find(state: State, now: float) -> list[budgets.Counter]:
            policy, labels = self.policy(state), self.services.labels
            needed = required(policy) and (policy.scope == "turn" or not state.final_stop)
            return budgets.counters(self.config.budgets, policy.name, labels, self.request.headers, now, needed)

        return find if self.config.budgets else None

    async def decide(self, decision: Callable[[Draft], T], counters: Counters | None = None) -> T:
        """For what has yet to happen. If the store is down, so is the request, unless the operator allows it."""
        allowed = self.services.allow_on_store_error and self.services.journal.backlog < MAX_BACKLOG
        return await self._decide(decision, counters, "admission" if allowed else "")

    async def record(self, decision: Callable[[Draft], T], counters: Counters | None = None) -> T:
        """For what has happened, and may be paid for. If the store is down, it is stored when the store is back."""
        return await self._decide(decision, counters, "settlement")

    async def _decide(self, decision: Callable[[Draft], T], counters: Counters | None, insist: str) -> T:
        def noting_the_state(draft: Draft) -> tuple[T, Draft]:
            draft.revision = self.config.revision  # a reload does not reach a request that is under way
            return decision(draft), draft

        began = time.perf_counter()
        result, draft = await self.services.journal.decide(self.trajectory, noting_the_state, counters, insist)
        self.state = draft.state
        self.has_stopped |= bool(draft.state.stop and draft.state.stop in draft.events)
        self.overhead += time.perf_counter() - began if self.overhead else 0
        return result

    async def patiently(self, attempt: Callable[[bool], Awaitable[T]], queue: str) -> T:
        return await self.services.waiting.until_room(attempt, (self.trajectory, queue), self.config.trajectories.wait)

    def time_left(self, policy: Policy) -> float | None:
        return limits.time_left(policy.limits, self.state, time.time())

    def within(self, seconds: float | None) -> AbstractAsyncContextManager[None]:
        return self.services.in_flight.within(self.trajectory, seconds)

    async def why_cut(self, policy: Policy) -> Stopped | None:
        """For a call that `within` has cut. None if its own timeout did."""

        def find(draft: Draft) -> Stopped | None:
            left = limits.time_left(policy.limits, draft.state, draft.now)
            if left is not None and left < 0.01:  # a timer may fire a moment early
                return limits.stop(draft, limits.out_of_time(policy.limits, draft.state, draft.now))
            return draft.state.stop if draft.state.outcome is Outcome.KILLED else None

        return await self.record(find)

    async def stop_for_a_cut(self, policy: Policy) -> Stopped:
        if stopped := await self.why_cut(policy):
            return stopped
        raise Fault(Cause.UPSTREAM_TIMEOUT, f"the call was cut, since none may take over {LONGEST_CALL} s")

    def quote(self, text: str) -> str:
        """What may be stored of text from outside."""
        return excerpt(self.redact(text)) if self.config.trajectories.excerpts else ""

    def redact(self, text: str) -> str:
        """Tools and error pages sometimes echo a request's credentials."""
        for name, value in (*self.request.headers.items(), *self.request.query.items(), *self.own_headers().items()):
            if may_be_secret(name):
                for secret in value.replace(";", " ").split():
                    if len(secret) >= _SHORTEST_SECRET:
                        text = text.replace(secret, "[redacted]")
        return text

    def without_own_keys(self, error: bytes) -> bytes:
        """Providers quote a key that they refuse, and the sidecar's is not for the agent."""
        return self.redact(error.decode("latin-1")).encode("latin-1") if self.target.upstream.headers else error

    def own_headers(self) -> dict[str, str]:
        return self.access[self.target.name].headers()

    async def forward(
        self, body: bytes | None = None, *, inflate: bool, path: str = "", on_sent: Callable[[], None] | None = None
    ) -> aiohttp.ClientResponse:
        """Sends the request on: as it came, or with another, uncompressed body, or to another path of its upstream."""
        own, target = self.own_headers(), self.target
        # An agent's stand-in key must not go beside the real one, whichever header each is in.
        replaces_key = any(name.lower() in headers.CREDENTIALS for name in own)
        dropped = [self.config.trajectories.header.lower(), *map(str.lower, own)]
        dropped += (*(headers.CREDENTIALS if replaces_key else ()), *(() if body is None else headers.OF_THE_BODY))
        outgoing = headers.crossing(self.own_request or self.request.headers, dropped)
        outgoing.update(own)
        unwanted = {"key"} if replaces_key and target.upstream.kind == "gemini" else set()
        url = target.url_for(path, without=unwanted | ({"alt"} if path else set()))
        data = self.body if body is None else body
        self.overhead = self.overhead or time.perf_counter() - self.began
        return await self.services.client.send(
            self.access[target.name], self.request.method, url, outgoing, data, inflate=inflate, on_sent=on_sent
        )

    def reply_headers(self, response: aiohttp.ClientResponse, *, inflated: bool) -> CIMultiDict[str]:
        passed = headers.crossing(response.headers, headers.OF_THE_BODY if inflated else ())
        if location := passed.get("Location"):
            passed["Location"] = self.target.through_proxy(location)
        return passed


def new_key() -> str:
    return secrets.token_hex(8)
