"""A model request: admit, ask, judge the reply's calls, and ask again while every one of them is refused."""

import asyncio
from functools import partial

import aiohttp

from runbrake.config.policy import Policy
from runbrake.core import calls, limits
from runbrake.core.draft import Draft, Wait
from runbrake.core.events import Stopped
from runbrake.core.faults import Cause, Fault
from runbrake.relay import clients, inference, problems, upstream
from runbrake.relay.meter import Meter
from runbrake.relay.replies import Buffered, Replies, Streamed, Whole, pass_on_error
from runbrake.relay.visit import Visit
from runbrake.wire import history, reading
from runbrake.wire.base import Body, Format, Reply, Terms
from runbrake.wire.conversation import Conversation
from runbrake.wire.dialogue import Dialogue
from runbrake.wire.prompt import Prompt
from runbrake.wire.text_actions import Actions

REASK_PAUSES = (0.5, 2.0)
"""Seconds before each new try of a re-ask that failed. The agent's client retries its own requests."""
MAX_REASK_PAUSE = 10
_WORTH_RETRYING = (408, 409, 429, 500, 502, 503, 504, 529)


class _Stop(Exception):
    def __init__(self, stopped: Stopped) -> None:
        self.stopped = stopped


class ModelExchange:
    meter: Meter

    def __init__(self, visit: Visit, wire: Format, body: Body, terms: Terms) -> None:
        self.visit = visit
        self.wire = wire
        self.body = body
        self.terms = terms._replace(is_step=False) if clients.is_aside(visit.request.headers) else terms
        self.conversation = Conversation(wire, body)
        self.lineage = inference.lineage_of(visit, self.conversation)
        identity, agent = self.conversation.identity(), clients.sub_agent(visit.request.headers)
        source = calls.Source("", visit.quote, request=identity, agent=agent, recalls=not self.lineage)
        self.dialogue = Dialogue(self.conversation, source, visit.redact, self.terms.is_step)
        self.withheld = self.dialogue.withheld
        # Only the main agent's steps start a turn.
        self.user_spoke = (
            reading.user_message(self.conversation, identity) if self.terms.is_step and not agent else None
        )
        self.replies: Replies | None = None

    @property
    def actions(self) -> Actions | None:
        return self.dialogue.actions(self.policy)

    @property
    def policy(self) -> Policy:
        return self.meter.policy

    async def run(self) -> None:
        visit = self.visit
        if self.lineage:
            await inference.join(visit, self.conversation, self.lineage, take=self.terms.is_step)
        try:
            await self._admit()
            async with asyncio.timeout(visit.time_left(self.policy)):
                await self._converse()
            return
        except upstream.Refused as refused:
            await pass_on_error(visit, refused)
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
                await self._offer(judged, self.replies.shown)
                await self.replies.deliver(judged.observations)
                return
            self.withheld.append(judged)
            await self._admit()
            await self.replies.withhold(reply)

    async def _offer(self, last: history.Round, shown: history.Shown) -> None:
        if self.lineage or last.verdicts:
            seen = history.as_delivered(self.wire, self.withheld, last, shown)
            granted = self.actions.calls(seen.text) if self.actions and last.as_text else seen.calls
            await inference.offer(self.visit, self.lineage, seen, granted, edited=seen.id in self.visit.state.chains)

    async def _admit(self) -> None:
        self.meter = Meter(
            self.visit, self.wire, self.body, self.terms, reask=bool(self.withheld), user_spoke=self.user_spoke
        )
        if stopped := await self.meter.open(self._prepare):
            raise _Stop(stopped)

    def _prepare(self, draft: Draft, policy: Policy) -> Prompt:
        if self.visit.state.policy is None:  # this request's first decision: not a re-ask, nor a try after a wait
            self.dialogue.take_in(draft, policy, self.visit.config.currency)
        return self.dialogue.prompt(draft, policy)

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
                stream = Buffered if self.actions and calls.guards_tools(self.policy) else Streamed
                self.replies = (
                    stream(self.visit, self.wire, self.body, partial(self.dialogue.must_hold, self.policy))
                    if streamed
                    else Whole(self.visit, self.wire)
                )
            elif streamed != isinstance(self.replies, Streamed):
                raise Fault(Cause.UPSTREAM_FAILED, "the upstream streamed one reply to this request and not another")
            try:
                return await self.replies.read(response, start, self.meter)
            except Fault:
                self.meter.broke = True
                raise

    async def _send(self) -> aiohttp.ClientResponse:
        for pause in REASK_PAUSES if self.withheld else ():
            try:
                response = await self.meter.send()
            except Fault:
                asked = 0.0
            else:
                if response.status not in _WORTH_RETRYING:
                    return response
                response.close()
                asked = upstream.retry_after(response) or 0
            await self.meter.close()
            await asyncio.sleep(min(max(pause, asked), MAX_REASK_PAUSE))
            await self._admit()
        return await self.meter.send()

    async def _settle_and_judge(self, reply: Reply) -> history.Round:
        visit, said = self.visit, self.dialogue.read(self.policy, reply)
        said = said if self.terms.can_cap else said._replace(calls=())  # a compaction returns calls of the past
        counters = visit.counters() if said.calls else None

        def judge(draft: Draft, can_wait: bool = True) -> history.Round | Stopped | Wait:
            assert self.replies is not None
            return self.dialogue.judge(draft, self.policy, reply, said, self.meter.key, self.replies.shown, can_wait)

        def with_the_settlement(draft: Draft, cut: Stopped | None) -> history.Round | Stopped | Wait:
            if cut:
                return limits.stop(draft, cut)
            # A shared budget shows this step's hold until its settlement is posted, so calls are judged after that.
            return Wait() if counters else judge(draft)

        judged = await self.meter.settle_with(with_the_settlement)
        if isinstance(judged, Wait):
            judged = await visit.patiently(
                lambda can_wait: visit.record(partial(judge, can_wait=can_wait), counters), "calls"
            )
        if isinstance(judged, Stopped):
            raise _Stop(judged)
        assert isinstance(judged, history.Round)
        return judged
