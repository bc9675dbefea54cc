"""One request from the agent, and all that its handler needs."""

import secrets
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import TypeVar

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy

from runbrake.config.policy import Policy
from runbrake.config.schema import Config
from runbrake.config.values import may_be_secret
from runbrake.core import stops
from runbrake.core.accounting import budgets
from runbrake.core.events import Opened, Stopped
from runbrake.core.faults import Cause, Fault
from runbrake.core.idle import LONGEST_CALL
from runbrake.core.rules import duration
from runbrake.core.state import State
from runbrake.core.transaction import Transaction
from runbrake.core.types import Outcome, excerpt
from runbrake.relay import headers
from runbrake.relay.bodies import Upload
from runbrake.relay.response_writer import ResponseWriter
from runbrake.relay.services import Services
from runbrake.relay.target import Target
from runbrake.relay.upstream.access import Access
from runbrake.store.journal import MAX_BACKLOG, Counters

T = TypeVar("T")
_SHORTEST_SECRET = 8


@dataclass
class RequestContext:
    services: Services
    config: Config
    request: web.BaseRequest
    target: Target
    upload: Upload
    writer: ResponseWriter
    identified: bool
    body: bytes = b""
    """As it came, so perhaps compressed."""
    state: State = field(default_factory=State)
    """The trajectory after this request's latest decision."""
    access: Mapping[str, Access] = field(default_factory=dict)
    has_stopped: bool = False
    """It was this request that met the stop."""
    began: float = 0
    overhead: float = 0
    """Seconds before the request left, and in decisions afterwards."""
    own_request: CIMultiDictProxy[str] | None = None
    """The headers to send, for a request of runbrake's own."""

    @property
    def trajectory(self) -> str:
        return self.writer.trajectory

    async def read_body(self) -> None:
        self.body = await self.upload.read()
        self.began = time.perf_counter()

    def plain_body(self) -> bytes:
        return self.upload.inflate(self.body)

    def is_identified(self) -> bool:
        """For a request that is counted. If it names no trajectory, that is inferred, or the request is refused."""
        settings = self.config.trajectories
        if not self.identified and settings.missing == "reject":
            how = f"send the header {settings.header}, or put /t/ID before /{self.target.name} in the base URL"
            raise Fault(Cause.BAD_REQUEST, f"the request has no trajectory id: {how}")
        return self.identified

    def policy(self, state: State) -> Policy:
        policy = self.config.policy_named(state.status.policy)
        if not (policy := policy or self.config.policy_for(self.services.labels, self.request.headers)):
            raise Fault(Cause.NO_POLICY, "no policy matches this request's headers and the sidecar's labels")
        return policy.enforced

    def open(self, transaction: Transaction) -> Policy:
        policy = self.policy(transaction.state)
        if policy.name != transaction.state.status.policy:
            transaction.add(Opened(policy.name, self.services.labels, self.config.trajectories.keep))
        return policy

    def counters(self, required: Callable[[Policy], bool] = lambda _: True) -> Counters | None:
        """The shared budgets that this request spends from. A stopped trajectory spends nothing, and hears its stop."""

        def find(state: State, now: float) -> list[budgets.Counter]:
            policy, labels = self.policy(state), self.services.labels
            needed = required(policy) and (policy.scope == "turn" or not state.status.final_stop)
            return budgets.counters(self.config.budgets, policy.name, labels, self.request.headers, now, needed)

        return find if self.config.budgets else None

    async def decide(self, decision: Callable[[Transaction], T], counters: Counters | None = None) -> T:
        """For what has yet to happen. If the store is down, so is the request, unless the operator allows it."""
        allowed = self.services.allow_on_store_error and self.services.journal.backlog < MAX_BACKLOG
        return await self._decide(decision, counters, "admission" if allowed else "")

    async def record(self, decision: Callable[[Transaction], T], counters: Counters | None = None) -> T:
        """For what has happened, and may be paid for. If the store is down, it is stored when the store is back."""
        return await self._decide(decision, counters, "settlement")

    async def _decide(self, decision: Callable[[Transaction], T], counters: Counters | None, defer_as: str) -> T:
        def noting_the_state(transaction: Transaction) -> tuple[T, Transaction]:
            transaction.revision = self.config.revision  # a reload does not reach a request that is under way
            return decision(transaction), transaction

        began = time.perf_counter()
        result, transaction = await self.services.journal.decide(self.trajectory, noting_the_state, counters, defer_as)
        self.state = transaction.state
        self.has_stopped |= bool(transaction.state.status.stop and transaction.state.status.stop in transaction.events)
        self.overhead += time.perf_counter() - began if self.overhead else 0
        return result

    async def patiently(self, attempt: Callable[[bool], Awaitable[T]], queue: str) -> T:
        return await self.services.waiting.until_room(attempt, (self.trajectory, queue), self.config.trajectories.wait)

    def time_left(self, policy: Policy) -> float | None:
        return duration.seconds_left(Transaction(self.state, time.time()), policy)

    def within(self, seconds: float | None) -> AbstractAsyncContextManager[None]:
        return self.services.in_flight.within(self.trajectory, seconds)

    async def why_cut(self, policy: Policy) -> Stopped | None:
        """For a call that `within` has cut. None if its own timeout did."""

        def find(transaction: Transaction) -> Stopped | None:
            if stop := duration.check(transaction, policy, 0.01):
                return stops.stop(transaction, stop)
            return transaction.state.status.stop if transaction.state.outcome is Outcome.KILLED else None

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
