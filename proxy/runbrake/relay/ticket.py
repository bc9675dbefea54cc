"""One call at a tool endpoint, from admission to settlement. MCP and plain HTTP share it."""

import asyncio
from collections.abc import Mapping
from decimal import ROUND_CEILING, Decimal
from functools import partial
from types import MappingProxyType
from typing import NamedTuple

from runbrake import log, money
from runbrake.config.policy import Policy
from runbrake.config.values import MAX_AMOUNT, read_number
from runbrake.core import calls, endpoint, shadow, sketches, steps, wording
from runbrake.core.draft import Draft, Wait
from runbrake.core.events import OUTAGE, Cleaning, Stopped
from runbrake.core.terms import Call, Code
from runbrake.relay import clients, inference, problems
from runbrake.relay.visit import Visit, new_key
from runbrake.store.base import StoreError
from runbrake.wire import cleaning, reading


class Refusal(NamedTuple):
    code: str
    observation: str
    stop: dict[str, object] | None = None
    headers: Mapping[str, str] = MappingProxyType({"x-should-retry": "false"})


class Ticket:
    policy: Policy

    def __init__(self, visit: Visit, call: Call, *, resumes: bool = False, in_full: Call | None = None) -> None:
        """`in_full` has the arguments, where `call` may hold only their digest."""
        self._in_full = in_full or call
        self.notice = ""
        self._visit = visit
        self.call = call
        self._resumes = resumes
        self._grant = ""

    async def admit(self) -> Refusal | None:
        visit, key = self._visit, new_key()
        if not visit.is_identified() and visit.state.policy is None:  # a batch is in its first call's trajectory
            await inference.join_call(visit, self.call, self._resumes)
        agent = clients.sub_agent(visit.request.headers)
        tried: list[tuple[str, bool]] = []

        def admission(draft: Draft, can_wait: bool) -> calls.Verdict | Stopped | Wait:
            self.policy = visit.open(draft)
            steps.charge_lapsed_holds(draft)
            source = calls.Source(
                key,
                visit.quote,
                at_endpoint=True,
                can_wait=can_wait,
                agent=agent,
                recalls=visit.identified,
                sketch=lambda _: sketches.of_call(self._in_full),
            )
            decide = partial(endpoint.admit, call=self.call, source=source, resumes=self._resumes)
            shadow.observe(draft, self.policy, decide)
            verdict = decide(draft, self.policy)
            granted = verdict.grant if isinstance(verdict, calls.Verdict) else ""
            tried[:] = [(granted, not granted.startswith(key))] if granted else []
            return verdict

        counters = visit.counters(required=lambda policy: policy.tool(self.call.tool).is_priced)
        try:
            verdict = await visit.patiently(
                lambda can_wait: visit.decide(lambda draft: admission(draft, can_wait), counters), "calls"
            )
        except (StoreError, asyncio.CancelledError):
            if tried:  # the grant may have been stored, and the call will not leave
                visit.services.finish_later(visit.record(lambda draft: endpoint.withdraw(draft, *tried[0])))
            raise
        if isinstance(verdict, Stopped):
            return self._stopped(verdict)
        assert isinstance(verdict, calls.Verdict)
        if verdict.code:
            return Refusal(verdict.code, verdict.observation)
        self._grant, self.notice = verdict.grant, verdict.notice
        return None

    def _stopped(self, stop: Stopped) -> Refusal:
        problem = problems.of_stop(self._visit.trajectory, self._visit.state, stop)
        return Refusal(stop.outcome, problem.message, problem.details, problems.headers_for(problem))

    def seconds(self) -> float | None:
        """How long the call may take."""
        bounds = (self.policy.tool(self.call.tool).timeout, self._visit.time_left(self.policy))
        return min((bound for bound in bounds if bound is not None), default=None)

    async def cut_off(self, seconds: float) -> Refusal:
        await self.settle(cause=OUTAGE)
        if stopped := await self._visit.why_cut(self.policy):
            return self._stopped(stopped)
        return Refusal(Code.TOOL_FAILED, wording.timed_out(self.call.tool, seconds))

    def cleaning(self, failed: bool) -> Cleaning | None:
        return cleaning.rules_for(self.policy, self.call.tool, failed)

    async def abandon(self) -> None:
        """For a call that nothing else has settled. Nobody knows its result."""
        await self.settle(None)

    async def settle(
        self,
        text: str | None = "",
        cost: object = None,
        *,
        cause: str = "",
        media: str = "",
        retry_after: float | None = None,
        paused: bool = False,
        bounced: bool = False,
    ) -> None:
        """Only the first settlement counts, and it outlives a cancelled request. A call with a `cause` has failed."""
        grant, self._grant = self._grant, ""
        if grant:
            # An inferred join may be to another user's run, which must never be told this result.
            kept = (
                self._visit.quote(cleaning.as_read(self.policy, self.call.tool, text or ""))
                if self._visit.identified
                else ""
            )
            sketch = None if text is None else reading.sketch(self._in_full, text, bool(cause), media)
            result = endpoint.Result(
                kept, self._read_cost(cost), bool(cause) or text is None, paused, bounced, sketch, cause, retry_after
            )
            work = self._visit.record(lambda draft: endpoint.settle(draft, self.policy, self.call, grant, result))
            await asyncio.shield(self._visit.services.finish_later(work))

    def _read_cost(self, reported: object) -> int | None:
        if reported is None:
            return None
        try:
            amount = min(read_number(reported), Decimal(MAX_AMOUNT))
        except ValueError:
            log.warning("tool_cost_unreadable", trajectory=self._visit.trajectory, tool=self.call.tool)
            return None
        return int((amount * money.UNIT).to_integral_value(ROUND_CEILING))
