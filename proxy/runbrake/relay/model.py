"""A model request: admit, ask, judge the reply's calls, and ask again while every one of them is refused."""

import asyncio

import aiohttp

from runbrake.config.policy import Policy
from runbrake.core import calls, limits, steps, wording
from runbrake.core.draft import Draft, Wait
from runbrake.core.events import Answered, Stopped
from runbrake.core.faults import Cause, Fault
from runbrake.core.terms import Call
from runbrake.relay import problems, upstream
from runbrake.relay.meter import Meter
from runbrake.relay.replies import Replies, Streamed, Whole, pass_on_error
from runbrake.relay.visit import Visit
from runbrake.wire import history
from runbrake.wire.base import Body, Format, Reply
from runbrake.wire.conversation import Conversation
from runbrake.wire.prompt import Prompt

REASK_PAUSES = (0.5, 2.0)
"""Seconds before each new try of a re-ask that failed. The agent's client retries its own requests."""
MAX_REASK_PAUSE = 10
_WORTH_RETRYING = (408, 409, 429, 500, 502, 503, 504, 529)


class _Stop(Exception):
    def __init__(self, stopped: Stopped) -> None:
        self.stopped = stopped


class ModelExchange:
    meter: Meter

    def __init__(self, visit: Visit, wire: Format, default_model: str) -> None:
        self.visit = visit
        self.wire = wire
        self.body = Body(visit.plain_body(), default_model)
        self.terms = wire.terms(self.body)
        self.conversation = Conversation(wire, self.body)
        self.identity = self.conversation.identity()
        self.withheld: list[history.Round] = []
        self.replies: Replies | None = None

    @property
    def policy(self) -> Policy:
        return self.meter.policy

    async def run(self) -> None:
        visit = self.visit
        visit.require_identity()
        try:
            await self._admit()
            async with asyncio.timeout(visit.time_left(self.policy)):
                await self._converse()
            return
        except upstream.Refused as refused:
            await pass_on_error(visit, self.wire, refused)
            return
        except _Stop as stop:
            stopped = stop.stopped
        except TimeoutError:
            await self.meter.close()
            stopped = await visit.stop_for_time(visit.policy(visit.state))
        finally:
            await self.meter.close()
        await problems.tell_model_client(
            visit.outlet, self.wire, problems.of_stop(visit.trajectory, visit.state, stopped)
        )

    async def _converse(self) -> None:
        while reply := await self._ask():
            assert self.replies is not None
            judged = await self._settle_and_judge(reply)
            if not judged.all_refused:
                await self.replies.deliver(judged.observations)
                return
            self.withheld.append(judged)
            await self._admit()
            await self.replies.withhold(reply)

    async def _admit(self) -> None:
        self.meter = Meter(self.visit, self.wire, self.body, self.terms, reask=bool(self.withheld))
        if stopped := await self.meter.open(self._prepare):
            raise _Stop(stopped)

    def _prepare(self, draft: Draft, policy: Policy) -> Prompt:
        if (loophole := self.wire.unenforceable(self.body)) and calls.guards_tools(policy):
            raise Fault(
                Cause.UNENFORCEABLE, f"policy {policy.name!r} has tool rules, which cannot hold with {loophole}"
            )
        if self.visit.state.policy is None:  # this request's first decision: not a re-ask, nor a try after a wait
            steps.reconcile_grants(draft, self.identity, self.conversation.answered_calls())
            if text := policy.announce and wording.announcement(policy, self.visit.config.currency):
                history.announce(draft, self.conversation, text)
        edited = history.restore(self.conversation, draft.state, self.withheld)
        return Prompt(self.body, edited or self.conversation.raw, edited is not None, self.terms.overhead)

    async def _ask(self) -> Reply | None:
        """None if the upstream sent something other than a reply, which the agent has been given."""
        name = self.visit.target.name
        async with await self._send() as response:
            if response.status >= 300:
                raise upstream.Refused(response, await upstream.read_all(name, response))
            streamed, start = upstream.is_event_stream(response), b""
            if self.body.stream and not streamed:  # clients read a stream whatever its label says
                start = await upstream.read_some(name, response)
                streamed = not start.lstrip().startswith(b"{")
            if self.replies is None:
                whole = Whole(self.visit, self.wire)
                self.replies = Streamed(self.visit, self.wire, self.body, self._holds) if streamed else whole
            elif streamed != isinstance(self.replies, Streamed):
                raise Fault(Cause.UPSTREAM_FAILED, "the upstream streamed one reply to this request and not another")
            return await self.replies.read(response, start, self.meter)

    def _holds(self, name: str) -> bool:
        return calls.could_refuse(self.policy, Call("", name, "").tool)

    async def _send(self) -> aiohttp.ClientResponse:
        for pause in REASK_PAUSES if self.withheld else ():
            try:
                response = await self.meter.send()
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
        return await self.meter.send()

    async def _settle_and_judge(self, reply: Reply) -> history.Round:
        visit, asked = self.visit, self.wire.calls(reply.turn)
        counters = visit.counters() if asked else None

        def with_the_settlement(draft: Draft, cut: Stopped | None) -> history.Round | Stopped | Wait:
            if cut:
                return limits.stop(draft, cut)
            # A shared budget shows this step's hold until its settlement is posted, so calls are judged after that.
            return Wait() if counters else self._judge(draft, reply, asked, can_wait=True)

        judged = await self.meter.settle_with(with_the_settlement)
        if isinstance(judged, Wait):
            judged = await visit.patiently(
                lambda can_wait: visit.record(lambda draft: self._judge(draft, reply, asked, can_wait), counters)
            )
        if isinstance(judged, Stopped):
            raise _Stop(judged)
        assert isinstance(judged, history.Round)
        return judged

    def _judge(self, draft: Draft, reply: Reply, asked: list[Call], can_wait: bool) -> history.Round | Stopped | Wait:
        source = calls.Source(self.meter.key, self.visit.quote, False, self.identity, self._earlier_result, can_wait)
        verdicts = calls.judge(draft, self.policy, asked, source)
        if not isinstance(verdicts, list):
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
