"""A model request: admit, ask, judge the reply's calls, and ask again while every one of them is refused."""

import asyncio
from functools import partial

import aiohttp

from runbrake.config.policy import Policy
from runbrake.core import calls, steps, wording
from runbrake.core.events import Answered, Stopped
from runbrake.core.faults import Cause, Fault
from runbrake.core.state import Draft
from runbrake.core.terms import Call
from runbrake.relay import problems, upstream
from runbrake.relay.meter import Meter
from runbrake.relay.replies import Replies, Streamed, Whole, pass_on_error
from runbrake.relay.visit import Visit
from runbrake.wire import history
from runbrake.wire.base import Body, Format, Reply
from runbrake.wire.conversation import Conversation
from runbrake.wire.documents import join_list

REASK_PAUSES = (0.5, 2.0)
"""Seconds before each new try of a re-ask that failed. The agent's client retries its own requests."""
MAX_REASK_PAUSE = 10
_WORTH_RETRYING = (408, 409, 429, 500, 502, 503, 504, 529)


class _Stop(Exception):
    def __init__(self, stopped: Stopped) -> None:
        self.stopped = stopped


class ModelExchange:
    policy: Policy
    meter: Meter

    def __init__(self, visit: Visit, wire: Format, default_model: str) -> None:
        self.visit = visit
        self.wire = wire
        self.body = Body(visit.plain_body(), default_model)
        self.conversation = Conversation(wire, self.body)
        self.identity = self.conversation.identity()
        self.withheld: list[history.Round] = []
        self.replies: Replies | None = None

    async def run(self) -> None:
        visit = self.visit
        visit.require_identity()
        try:
            await self._admit()
            async with asyncio.timeout(visit.time_left(self.policy)):
                await self._converse()
            return
        except _Stop as stop:
            stopped = stop.stopped
        except TimeoutError:
            await self.meter.close()
            stopped = await visit.stop_for_time(self.policy)
        finally:
            await self.meter.close()
        problem = problems.of_stop(visit.trajectory, visit.state, stopped)
        await problems.tell_model_client(visit.outlet, self.wire, problem)

    async def _converse(self) -> None:
        while reply := await self._ask():
            assert self.replies is not None
            judged = await self.visit.decide(partial(self._judge, reply))
            if isinstance(judged, Stopped):
                raise _Stop(judged)
            if not judged.all_refused:
                await self.replies.deliver(judged.observations)
                return
            self.withheld.append(judged)
            await self._admit()
            await self.replies.withhold(reply)

    async def _admit(self) -> None:
        self.meter = Meter(self.visit, self.body.model, reask=bool(self.withheld))
        if stopped := await self.meter.open(self._admission):
            raise _Stop(stopped)

    def _admission(self, draft: Draft) -> Stopped | None:
        before = draft.state
        policy = self.policy = self.visit.open(draft)
        if (loophole := self.wire.unenforceable(self.body)) and calls.guards_tools(policy):
            raise Fault(
                Cause.UNENFORCEABLE, f"policy {policy.name!r} has tool rules, which cannot hold with {loophole}"
            )
        if not self.withheld and not before.stop:
            steps.reconcile_grants(draft, self.identity, self.conversation.latest_result_ids())
        if stopped := self.meter.admit(draft, policy):
            return stopped
        if not self.withheld and (text := policy.announce and wording.announcement(policy, self.visit.config.currency)):
            history.announce(draft, self.conversation, text, first_step=not before.steps)
        return None

    async def _ask(self) -> Reply | None:
        """None if the upstream failed, and the agent has been given its words."""
        async with await self._send() as response:
            if response.status >= 300:
                await pass_on_error(self.visit, self.wire, response)
                return None
            streamed = upstream.is_event_stream(response) or (self.body.stream and "json" not in response.content_type)
            if self.replies is None:
                whole = Whole(self.visit, self.wire)
                self.replies = Streamed(self.visit, self.wire, self.body, self._holds) if streamed else whole
            elif streamed != isinstance(self.replies, Streamed):
                raise Fault(Cause.UPSTREAM_FAILED, "the upstream streamed one reply to this request and not another")
            return await self.replies.read(response, self.meter)

    def _holds(self, name: str) -> bool:
        return calls.could_refuse(self.policy, Call("", name, "").tool)

    async def _send(self) -> aiohttp.ClientResponse:
        for pause in REASK_PAUSES if self.withheld else ():
            try:
                response = await self._send_once()
            except Fault:
                asked = 0
            else:
                if response.status not in _WORTH_RETRYING:
                    return response
                response.close()
                asked = int(after) if (after := response.headers.get("Retry-After", "")[:4]).isdecimal() else 0
            await self.meter.close()
            await asyncio.sleep(min(max(pause, asked), MAX_REASK_PAUSE))
            await self._admit()
        return await self._send_once()

    async def _send_once(self) -> aiohttp.ClientResponse:
        changes = self.wire.standing_edits(self.body)
        if messages := history.restore(self.conversation, self.visit.state, self.withheld):
            changes["messages"] = join_list(messages)
        return await self.meter.send(self.body, changes)

    def _judge(self, reply: Reply, draft: Draft) -> history.Round | Stopped:
        self.meter.settle(draft)
        source = calls.Source(self.meter.key, self.visit.quote, False, self.identity, self._earlier_result)
        verdicts = calls.judge(draft, self.policy, self.wire.calls(reply.turn), source)
        if isinstance(verdicts, Stopped):
            return verdicts
        judged = history.Round(reply.turn, verdicts)
        if not judged.all_refused:
            streamed = isinstance(self.replies, Streamed)
            if edit := history.record(self.conversation, draft.state, self.withheld, judged, streamed):
                draft.add(edit)
            if reply.final and not draft.state.stop:
                draft.add(Answered())
        return judged

    def _earlier_result(self, call: Call) -> str | None:
        result = self.conversation.earlier_result(call)
        return result and self.visit.redact(result)
