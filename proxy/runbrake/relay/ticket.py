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
from runbrake.core import calls, endpoint, steps, wording
from runbrake.core.events import OUTAGE, Cleaning, Stopped
from runbrake.core.loops import sketches
from runbrake.core.rules import shadow
from runbrake.core.rules.case import Source
from runbrake.core.transaction import MustWait, Transaction
from runbrake.core.types import Call, Code
from runbrake.history import cleaning, reading
from runbrake.relay import problems
from runbrake.relay.context import RequestContext, new_key
from runbrake.relay.identity import clients, inference
from runbrake.store.base import StoreError


class Refusal(NamedTuple):
    code: str
    observation: str
    stop: dict[str, object] | None = None
    headers: Mapping[str, str] = MappingProxyType({"x-should-retry": "false"})


class Ticket:
    policy: Policy

    def __init__(
        self, context: RequestContext, call: Call, *, resumes: bool = False, in_full: Call | None = None
    ) -> None:
        """`in_full` has the arguments, where `call` may hold only their digest."""
        self._in_full = in_full or call
        self.notice = ""
        self._context = context
        self.call = call
        self._resumes = resumes
        self._grant = ""

    async def admit(self) -> Refusal | None:
        context, key = self._context, new_key()
        if (
            not context.is_identified() and context.state.status.policy is None
        ):  # a batch is in its first call's trajectory
            await inference.join_call(context, self.call, self._resumes)
        agent = clients.sub_agent(context.request.headers)
        tried: list[tuple[str, bool]] = []

        def admission(transaction: Transaction, can_wait: bool) -> calls.Verdict | Stopped | MustWait:
            self.policy = context.open(transaction)
            steps.charge_lapsed_holds(transaction)
            source = Source(
                key,
                context.quote,
                at_endpoint=True,
                can_wait=can_wait,
                agent=agent,
                may_quote_stored_results=context.identified,
                sketch=lambda _: sketches.of_call(self._in_full),
            )
            decide = partial(endpoint.admit, call=self.call, source=source, resumes=self._resumes)
            shadow.observe(transaction, self.policy, decide)
            verdict = decide(transaction, self.policy)
            granted = verdict.grant if isinstance(verdict, calls.Verdict) else ""
            tried[:] = [(granted, not granted.startswith(key))] if granted else []
            return verdict

        counters = context.counters(required=lambda policy: policy.tool(self.call.tool).is_priced)
        try:
            verdict = await context.patiently(
                lambda can_wait: context.decide(lambda transaction: admission(transaction, can_wait), counters), "calls"
            )
        except (StoreError, asyncio.CancelledError):
            if tried:  # the grant may have been stored, and the call will not leave
                context.services.finish_later(
                    context.record(lambda transaction: endpoint.withdraw(transaction, *tried[0]))
                )
            raise
        if isinstance(verdict, Stopped):
            return self._stopped(verdict)
        assert isinstance(verdict, calls.Verdict)
        if verdict.code:
            return Refusal(verdict.code, verdict.observation)
        self._grant, self.notice = verdict.grant, verdict.notice
        return None

    def _stopped(self, stop: Stopped) -> Refusal:
        problem = problems.of_stop(self._context.trajectory, self._context.state, stop)
        return Refusal(stop.outcome, problem.message, problem.details, problems.headers_for(problem))

    def seconds(self) -> float | None:
        """How long the call may take."""
        bounds = (self.policy.tool(self.call.tool).timeout, self._context.time_left(self.policy))
        return min((bound for bound in bounds if bound is not None), default=None)

    async def cut_off(self, seconds: float) -> Refusal:
        await self.settle(cause=OUTAGE)
        if stopped := await self._context.why_cut(self.policy):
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
                self._context.quote(cleaning.as_read(self.policy, self.call.tool, text or ""))
                if self._context.identified
                else ""
            )
            sketch = None if text is None else reading.sketch(self._in_full, text, bool(cause), media)
            result = endpoint.Result(
                kept, self._read_cost(cost), bool(cause) or text is None, paused, bounced, sketch, cause, retry_after
            )
            work = self._context.record(
                lambda transaction: endpoint.settle(transaction, self.policy, self.call, grant, result)
            )
            await asyncio.shield(self._context.services.finish_later(work))

    def _read_cost(self, reported: object) -> int | None:
        if reported is None:
            return None
        try:
            amount = min(read_number(reported), Decimal(MAX_AMOUNT))
        except ValueError:
            log.warning("tool_cost_unreadable", trajectory=self._context.trajectory, tool=self.call.tool)
            return None
        return int((amount * money.UNIT).to_integral_value(ROUND_CEILING))
