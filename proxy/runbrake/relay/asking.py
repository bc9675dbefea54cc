"""The model calls behind one request of the agent: each is admitted, sent, and read into the one response."""

import asyncio
from functools import partial

import aiohttp

from runbrake.config.policy import Policy
from runbrake.core.events import Stopped
from runbrake.core.faults import Cause, Fault
from runbrake.core.rules import registry
from runbrake.engine.dialogue import Dialogue
from runbrake.formats.base import CostParams
from runbrake.formats.reply import Reply
from runbrake.formats.splicer import StreamRules
from runbrake.relay.context import RequestContext
from runbrake.relay.meter import Meter, TakeIn
from runbrake.relay.replies import Replies, Streamed, Whole
from runbrake.relay.upstream import client as upstream

REASK_PAUSES = (0.5, 2.0)
"""Seconds before each new try of a re-ask that failed. The agent's client retries its own requests."""
MAX_REASK_PAUSE = 10
_WORTH_RETRYING = (408, 409, 429, 500, 502, 503, 504, 529)


class Stop(Exception):
    def __init__(self, stopped: Stopped) -> None:
        self.stopped = stopped


class Asking:
    meter: Meter
    replies: Replies

    def __init__(self, context: RequestContext, dialogue: Dialogue, cost_params: CostParams) -> None:
        self._context, self._dialogue, self._cost_params = context, dialogue, cost_params
        self._wire, self._body = dialogue.wire, dialogue.conversation.body
        self.pending: Reply | None = None
        """The last reply, until it is delivered or withheld."""
        self._rounds = 0

    @property
    def policy(self) -> Policy:
        return self.meter.policy

    @property
    def unjudged(self) -> Reply | None:
        """A reply that met a stop, and so is none of the dialogue's rounds."""
        return None if len(self._dialogue.withheld) > self._rounds else self.pending

    async def admit(self, take_in: TakeIn | None = None) -> None:
        dialogue = self._dialogue
        reask = bool(dialogue.withheld) and not dialogue.wraps_up
        self.meter = Meter(
            self._context,
            self._wire,
            self._body,
            self._cost_params,
            reask=reask,
            request=dialogue.request,
            purpose="wrap_up" if dialogue.wraps_up else "",
        )
        if stopped := await self.meter.open(dialogue.prompt, take_in):
            raise Stop(stopped)

    async def ask(self) -> Reply | None:
        """None if the upstream sent something other than a reply, which the agent has been given."""
        if earlier := self.pending:
            withheld, at = self._dialogue.withheld, self._rounds
            self.pending, self._rounds = None, at + 1
            withheld[at] = await self.replies.withhold(earlier, withheld[at])
        async with await self._send() as response:
            try:
                self.pending = await self._read(response)
            except Fault:
                self.meter.broke = True
                raise
        return self.pending

    async def _send(self) -> aiohttp.ClientResponse:
        for pause in REASK_PAUSES if self._dialogue.withheld and not self._dialogue.wraps_up else ():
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
            await self.admit()
        return await self.meter.send()

    async def _read(self, response: aiohttp.ClientResponse) -> Reply | None:
        name, dialogue = self._context.target.name, self._dialogue
        if response.status >= 300:
            raise upstream.Refused(response, await upstream.read_all(name, response))
        streamed, start = upstream.is_event_stream(response), b""
        if self._body.stream and not streamed:  # clients read a stream whatever its label says
            start = await upstream.read_some(name, response)
            streamed = not start.lstrip().startswith(b"{")
        if hasattr(self, "replies"):
            if streamed != isinstance(self.replies, Streamed):
                raise Fault(Cause.UPSTREAM_FAILED, "the upstream streamed one reply to this request and not another")
        elif streamed:
            holds = partial(dialogue.must_hold, self.policy)
            self.replies = Streamed(
                self._context,
                self._wire,
                self._body,
                StreamRules(holds, dialogue.must_hold_text(self.policy), registry.guards_replies(self.policy)),
            )
        else:
            self.replies = Whole(self._context, self._wire)
        return await self.replies.read(response, start, self.meter)
