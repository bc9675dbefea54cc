"""Drives a model exchange: sends its calls upstream, writes its stream to the agent, and keeps its timers."""

import asyncio
from contextlib import suppress
from functools import partial

from runbrake.core import steps
from runbrake.core.critique import Review
from runbrake.core.faults import Fault
from runbrake.engine import commands as do
from runbrake.engine import inputs as on
from runbrake.engine.additions import Addition, Lesson
from runbrake.engine.agent_request import AgentRequest
from runbrake.engine.commands import Command
from runbrake.engine.model import ModelExchange
from runbrake.engine.request import ModelRequest
from runbrake.pricing import tariffs
from runbrake.relay import critic, headers
from runbrake.relay.context import RequestContext
from runbrake.relay.deadline import Deadline
from runbrake.relay.driver import Driver
from runbrake.relay.identity import inference, relating, resending
from runbrake.relay.identity.clues import Clues
from runbrake.relay.trickle import Trickle
from runbrake.relay.upstream.client import MAX_REPLY_BYTES, Unreached, UpstreamResponse
from runbrake.relay.upstream.room import Share

COUNT_SECONDS = 5
_NO_SUCH_ROUTE = (404, 405, 501)
SECONDS_AFTER_AN_ERROR = 1
"""How long a stream is read once it has sent an error."""


class ModelDriver(Driver):
    def __init__(self, context: RequestContext, request: ModelRequest, clues: Clues | None = None) -> None:
        """`clues` are for an agent's own conversation, which later requests may continue or be related to."""
        self._model_exchange = ModelExchange(context.environment, request, context.services.lessons.about(request))
        super().__init__(context, self._model_exchange)
        self._request = request
        self._clues = clues
        self._response: UpstreamResponse | None = None
        self._head: on.ResponseStarted | None = None
        self._trickle = Trickle(context.writer)
        self._share = Share(context.services.bodies.replies)
        self._found_no_counter = False
        self._deadline: Deadline | None = None
        self._renewal: asyncio.TimerHandle | None = None

    async def _perform(self, command: Command) -> on.Input | None:
        context = self._context
        # The cases are tried in turn, so those of every step come first.
        match command:
            case do.Decide() | do.Settle():
                return await super()._perform(command)
            case do.LoadPrices():
                await tariffs.load_for(context.config, context.target.upstream, command.models)
            case do.KeepLease():
                self._renew_later(command)
            case do.SetDeadline():
                self._set_deadline(command)
            case do.SendUpstream() | do.ReadBody() | do.ReadChunk():
                try:
                    return await self._talk_to_upstream(command)
                except Fault as fault:
                    return on.UpstreamFailed(fault.with_traceback(None), isinstance(fault, Unreached))
            case do.OfferTurn() | do.OfferRetry() | do.OfferRestart():
                await self._offer(command)
            case do.RelayStream():
                return await self._relay_stream(command.stream)
            case do.WriteToClient():
                await self._write(command)
            case do.Remember():
                context.services.lessons.learn(self._request, command.lesson)
            case do.CloseUpstream():
                self._close_upstream()
            case do.CountTokens():
                return on.TokensCounted(await self._count_tokens(command))
            case do.DropLease():
                self._drop_lease()
            case do.StartStream():
                labelled = headers.with_labels(command.head.headers, command.labels)
                context.writer.start_model_stream(command.head.status, labelled, command.splicer)
                context.writer.keep_alive(self._model_exchange.keep_alive)
            case do.Label():
                await self._label(command.labels)
            case do.AskCritic():
                return on.CriticAnswered(await self._ask_critic(command))
            case do.AskCriticLater():
                await critic.review_later(context, command.question, partial(self._review_in_shadow, command))
            case _:
                return await super()._perform(command)
        return None

    async def _offer(self, command: do.OfferTurn | do.OfferRetry | do.OfferRestart) -> None:
        if not self._clues:
            return
        match command:
            case do.OfferTurn():
                await inference.offer(self._context, self._clues, command.turn, command.granted, self._request.identity)
            case do.OfferRetry():
                await inference.offer_failure(self._context, self._clues)
            case do.OfferRestart():
                await relating.offer_stop(self._context, self._clues, command.conversation)

    def _interrupt(self, happened: on.ClientLeft | on.TimerFired) -> None:
        if isinstance(happened, on.ClientLeft) and self._model_exchange.outlasts_its_client:
            self._exchange.handle(on.ClientMayReturn())
        else:
            super()._interrupt(happened)

    def _release(self) -> None:
        super()._release()
        self._close_upstream()
        self._set_deadline(do.SetDeadline(None))
        self._drop_lease()
        if self.has_waited and self._clues:
            self._context.services.finish_later(resending.offer_after_leaving(self._context, self._clues))

    async def _begin_to_wait(self) -> None:
        if self._clues:
            await resending.offer(self._context, self._clues)

    # The upstream

    async def _talk_to_upstream(self, command: do.SendUpstream | do.ReadChunk | do.ReadBody) -> on.Input:
        if isinstance(command, do.SendUpstream):
            return await self._send(command.body)
        assert self._response is not None
        if isinstance(command, do.ReadBody):
            return on.BodyReceived(await self._read_body(self._response, command.start))
        chunk = await self._response.read_chunk(MAX_REPLY_BYTES)
        return on.ChunkReceived(chunk) if chunk else on.StreamEnded()

    async def _read_body(self, response: UpstreamResponse, start: bytes) -> bytes:
        assert self._head is not None
        is_for_the_agent = self._request.purpose != "critic"
        if is_for_the_agent and response.status == 200 and not self._request.body.stream:
            return await self._trickle.read_all(response, self._head, self._share)
        return await response.read_all(start, self._share)

    async def _relay_stream(self, stream: do.Stream) -> on.Input:
        ending = await self._relay_chunks(stream, until_an_error=True)
        if ending:
            return ending
        # What follows an error may hold the usage, or the only form of the error that the client reads.
        with suppress(TimeoutError):
            async with asyncio.timeout(SECONDS_AFTER_AN_ERROR):
                await self._relay_chunks(stream, until_an_error=False)
        return on.StreamEnded()

    async def _relay_chunks(self, stream: do.Stream, until_an_error: bool) -> on.Input | None:
        """This loop runs for every chunk, so it is kept short."""
        response = self._response
        assert response is not None
        while not (until_an_error and stream.has_upstream_error):
            if stream.is_cut:
                return on.StreamEnded()
            try:
                chunk = await response.read_chunk(MAX_REPLY_BYTES)
            except Fault as fault:
                return on.UpstreamFailed(fault.with_traceback(None))
            if not chunk:
                return on.StreamEnded()
            passing = stream.feed(chunk)
            if stream.has_upstream_error:
                passing = self._without_own_keys(passing)
            try:
                await self._context.writer.write(passing)
            except ConnectionError:
                return on.ClientLeft()
        return None

    async def _send(self, body: bytes | None) -> on.ResponseStarted:
        self._close_upstream()
        # This input comes in the middle of a command, and the exchange gives no command for it.
        note_sent = partial(self._exchange.handle, on.RequestSent())
        response = self._response = await self._context.forward(body, inflate=True, on_sent=note_sent)
        passing = self._context.reply_headers(response, inflated=True)
        is_stream = response.content_type == self._request.wire.stream_type
        # Only now is it known that the count failed for no fault of the request, such as an unknown model.
        if self._found_no_counter and response.status < 300:
            self._context.services.lessons.learn(self._request, Lesson(rejected=frozenset([Addition.COUNT])))
        self._head = on.ResponseStarted(response.status, passing, is_stream, response.retry_after)
        return self._head

    def _close_upstream(self) -> None:
        if self._response:
            self._response.close()
            self._response = None
            self._share.release()

    async def _count_tokens(self, command: do.CountTokens) -> bytes:
        try:
            async with asyncio.timeout(COUNT_SECONDS):
                with await self._context.forward(command.body, inflate=True, path=command.path) as response:
                    data = await response.read_all()
        except (Fault, TimeoutError):
            return b""
        self._found_no_counter = response.status in _NO_SUCH_ROUTE
        return data if response.ok else b""

    # The agent

    async def _write(self, command: do.WriteToClient) -> None:
        data = command.data
        if command.is_error:
            data = self._without_own_keys(data)
        try:
            await self._until_interrupted(self._context.writer.write(data))
        except ConnectionError:
            self._interrupt(on.ClientLeft())

    def _without_own_keys(self, events: bytes) -> bytes:
        return self._context.writer.edited(events, self._context.without_own_keys)

    async def _label(self, labels: do.Labels) -> None:
        writer = self._context.writer
        if not writer.begun:
            writer.add_headers(headers.with_labels({}, labels))
            return
        if writer.is_trickling:
            return
        # Once a stream has begun, a remark in it carries what the agent must not miss.
        if labels.outcome:
            await self._write(do.WriteToClient(writer.remark(headers.OUTCOME, labels.outcome)))
        if labels.critique and labels.critique != "pass":
            await self._write(do.WriteToClient(writer.remark(headers.CRITIQUE, labels.critique)))

    # Timers

    def _drop_lease(self) -> None:
        if self._renewal:
            self._renewal.cancel()

    def _set_deadline(self, command: do.SetDeadline) -> None:
        if self._deadline:
            self._deadline.drop()
            self._deadline = None
        if isinstance(self._interruption, on.TimerFired):
            self._interruption = None
        if command.seconds is not None:
            self._deadline = Deadline(self._context, self._cut, command.seconds, command.most or command.seconds)

    def _cut(self) -> None:
        self._interrupt(on.TimerFired())

    def _renew_later(self, lease: do.KeepLease) -> None:
        self._drop_lease()
        # Two renewals may be lost before the lease runs out.
        self._renewal = asyncio.get_running_loop().call_later(lease.seconds / 3, self._renew, lease)

    def _renew(self, lease: do.KeepLease) -> None:
        self._context.services.finish_later(self._context.record(partial(steps.renew, step=lease.step)))
        self._renew_later(lease)

    # The critic

    async def _ask_critic(self, question: do.AskCritic) -> Review:
        assert isinstance(self._request, AgentRequest)
        context, request = await critic.prepare(self._context, self._request, question)
        ending = await ModelDriver(context, request).run(on.RequestRead())
        return request.review(ending, context.redact)

    async def _review_in_shadow(self, command: do.AskCriticLater) -> None:
        review = await self._ask_critic(command.question)
        await self._context.record(lambda transaction: command.note(transaction, review))
