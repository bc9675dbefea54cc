"""One call at a tool endpoint, from admission to settlement. MCP and plain HTTP share it."""

import asyncio
from decimal import ROUND_CEILING, Decimal
from typing import NamedTuple

from runbrake import log, money
from runbrake.config.policy import Policy
from runbrake.config.values import MAX_AMOUNT, read_number
from runbrake.core import calls, endpoint, wording
from runbrake.core.events import Stopped
from runbrake.core.state import Draft
from runbrake.core.terms import Call, Code
from runbrake.relay import problems
from runbrake.relay.visit import Visit, new_key


class Refusal(NamedTuple):
    code: str
    observation: str
    stop: dict[str, object] | None = None
    headers: dict[str, str] | None = None


class Ticket:
    policy: Policy

    def __init__(self, visit: Visit, call: Call, *, resumes: bool = False) -> None:
        self.notice = ""
        self._visit = visit
        self._call = call
        self._resumes = resumes
        self._grant = ""

    async def admit(self) -> Refusal | None:
        self._visit.require_identity()
        source = calls.Source(new_key(), self._visit.quote, at_endpoint=True)

        def admission(draft: Draft) -> calls.Verdict | Stopped:
            self.policy = self._visit.open(draft)
            return endpoint.admit(draft, self.policy, self._call, source, self._resumes)

        verdict = await self._visit.decide(admission)
        if isinstance(verdict, Stopped):
            return self._stopped(verdict)
        if verdict.code:
            return Refusal(verdict.code, verdict.observation, headers={"x-should-retry": "false"})
        self._grant, self.notice = verdict.grant, verdict.notice
        return None

    def _stopped(self, stop: Stopped) -> Refusal:
        problem = problems.of_stop(self._visit.trajectory, self._visit.state, stop)
        return Refusal(stop.outcome, problem.message, problem.details, problems.headers_for(problem))

    def seconds(self) -> float | None:
        """How long the call may take."""
        bounds = (self.policy.tool(self._call.tool).timeout, self._visit.time_left(self.policy))
        return min((bound for bound in bounds if bound is not None), default=None)

    async def cut_off(self) -> Refusal:
        await self.settle(failed=True)
        timeout, left = self.policy.tool(self._call.tool).timeout, self._visit.time_left(self.policy)
        if left is not None and (left < 0.01 or timeout is None):  # a timer may fire a moment early
            return self._stopped(await self._visit.stop_for_time(self.policy))
        return Refusal(
            Code.TOOL_FAILED, wording.timed_out(self._call.tool, timeout or 0), headers={"x-should-retry": "false"}
        )

    async def settle(self, text: str = "", cost: object = None, *, failed: bool = False, paused: bool = False) -> None:
        """Only the first settlement counts. It outlives a cancelled request, and a store that fails loses no result."""
        grant, self._grant = self._grant, ""
        if grant:
            result = endpoint.Result(self._visit.quote(text), self._read_cost(cost), failed, paused)
            work = self._visit.decide(lambda draft: endpoint.settle(draft, self.policy, self._call, grant, result))
            await asyncio.shield(self._visit.services.finish_later(work))

    def _read_cost(self, reported: object) -> int | None:
        if reported is None:
            return None
        try:
            amount = min(read_number(reported), Decimal(MAX_AMOUNT))
        except ValueError:
            log.warning("tool_cost_unreadable", trajectory=self._visit.trajectory, tool=self._call.tool)
            return None
        return int((amount * money.UNIT).to_integral_value(ROUND_CEILING))
