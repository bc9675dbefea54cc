"""An MCP server. Only `tools/call` is judged; every other message passes as it came."""

import asyncio
from functools import partial

import aiohttp

from runbrake.core.events import OUTAGE
from runbrake.core.faults import Cause, Fault
from runbrake.core.types import digest
from runbrake.formats.documents import Json, as_objects, dumps, loads
from runbrake.formats.framing import sse
from runbrake.formats.mcp import messages as mcp
from runbrake.history import cleaning
from runbrake.relay import passthrough, problems, target
from runbrake.relay.context import RequestContext
from runbrake.relay.ticket import Refusal, Ticket
from runbrake.relay.upstream import client as upstream

CANCEL_SECONDS = 2


async def relay(context: RequestContext) -> None:
    if not context.body:
        await passthrough.relay(context)
        return
    messages, batch = mcp.read_messages(context.plain_body())
    exchange = _Exchange(context, batch)
    try:
        await exchange.run(messages)
    except Fault as fault:
        problem = problems.of_fault(context.trajectory, fault)
        if exchange.streaming and exchange.waiting:
            exchange.own += [mcp.error(problem, request.get("id")) for request, _ in exchange.waiting.values()]
            await exchange.send_own()
        else:
            problems.answer(context.writer, problem, mcp.error(problem, None if batch else messages[0].get("id")), 403)
    finally:
        for _, ticket in exchange.waiting.values():
            await ticket.abandon()


class _Exchange:
    def __init__(self, context: RequestContext, batch: bool) -> None:
        self.context = context
        self.batch = batch
        self.waiting: dict[str, tuple[Json, Ticket]] = {}
        """Granted calls that have no response yet."""
        self.own: list[Json] = []
        """Responses that runbrake gives in the server's place."""
        self.own_headers: dict[str, str] = {}
        self.streaming = False

    async def run(self, messages: list[Json]) -> None:
        read = [(message, mcp.read_call(message)) for message in messages]
        keys = [mcp.key_of(message) for message, call in read if call]
        if not keys:
            await passthrough.relay(self.context)
            return
        if len(set(keys)) < len(keys):
            raise Fault(Cause.BAD_REQUEST, "each `tools/call` in a batch needs an id of its own")
        passing = [message for message, call in read if not call or await self._admit(message, call)]
        if not passing:
            await self.send_own()
            return
        bounds = [seconds for _, ticket in self.waiting.values() if (seconds := ticket.seconds()) is not None]
        try:
            async with self.context.within(min(bounds, default=None)):
                await self._forward(dumps(passing) if self.own else None)
        except TimeoutError:
            await self._cut_off(min(bounds, default=0))
        except Fault as fault:
            for _, ticket in self.waiting.values():
                await ticket.settle(cost=0 if isinstance(fault, upstream.Unreached) else None, cause=OUTAGE)
            raise

    async def _admit(self, message: Json, call: mcp.ToolCall) -> bool:
        if call.session and not self.context.identified and not self.batch:
            self.context.writer.trajectory, self.context.identified = target.checked_id(call.session) or "", True
        ticket = Ticket(self.context, call.call, resumes=call.resumes)
        if refusal := await ticket.admit():
            self._refuse(message, refusal)
            return False
        self.waiting[mcp.key_of(message)] = message, ticket
        return True

    def _refuse(self, request: Json, refusal: Refusal) -> None:
        self.own.append(mcp.tool_error(request, refusal.observation, refusal.stop))
        self.own_headers |= refusal.headers

    async def send_own(self) -> None:
        own, self.own = self.own, []
        if self.streaming:
            await self.context.writer.write(b"".join(sse.encode(message, "message") for message in own))
        elif own:
            self.context.writer.json(200, own if self.batch else own[0], self.own_headers)

    async def _forward(self, body: bytes | None) -> None:
        context = self.context
        async with await context.forward(body, inflate=True) as response:
            headers = context.reply_headers(response, inflated=True)
            if upstream.is_event_stream(response):
                context.writer.stream(response.status, headers)
                await self._stream(response)
                return
            data = await upstream.read_all(context.target.name, response)
        session_lost = response.status == 404 and "Mcp-Session-Id" in context.request.headers
        if upstream.asks_for_a_resend(response) or response.status == 401 or session_lost:
            for _, ticket in self.waiting.values():
                await ticket.settle(cause=OUTAGE, bounced=True)
        edited = await self._read(data)
        for _, ticket in () if response.ok else self.waiting.values():
            await ticket.settle(cause=upstream.failure(response, ticket.call), retry_after=upstream.excuse(response))
        if self.own and response.status < 300:
            headers["Content-Type"] = "application/json"
            context.writer.whole(200, headers, dumps(self.own + _messages(edited or _parse(data))))
        else:
            context.writer.whole(response.status, headers, dumps(edited) if edited else data)

    async def _stream(self, response: aiohttp.ClientResponse) -> None:
        await self.context.writer.begin()
        self.streaming = True
        await self.send_own()
        parser = sse.Parser()
        async for chunk in upstream.chunks(self.context.target.name, response):
            await self._pass(parser.feed(chunk))
        await self._pass(parser.finish())

    async def _pass(self, events: list[sse.Event]) -> None:
        for event in events:
            edited = await self._read(event.data or b"")
            await self.context.writer.write(event.with_data(edited) if edited else event.raw)

    async def _read(self, data: bytes) -> Json | list[Json] | None:
        """Settles each call that the data answers. Returns the data anew only if it is cleaned or has a notice."""
        document = _parse(data)
        messages, edited = _messages(document), False
        for at, message in enumerate(messages):
            if (answer := mcp.read_answer(message)) and (found := self.waiting.pop(mcp.key_of(message), None)):
                _, ticket = found
                cause = digest(answer.text) if answer.failed else ""
                await ticket.settle(answer.text, answer.cost, cause=cause, media=answer.media, paused=answer.paused)
                rules = ticket.cleaning(answer.failed)
                shown = mcp.cleaned(message, partial(cleaning.cleaned, rules=rules)) if rules else message
                messages[at] = mcp.with_notice(shown, ticket.notice) if ticket.notice else shown
                edited |= messages[at] is not message
        if not edited:
            return None
        return messages if isinstance(document, list) else messages[0]

    async def _cut_off(self, seconds: float) -> None:
        for request, ticket in self.waiting.values():
            self._refuse(request, await ticket.cut_off(seconds))
            # With a session, a dropped connection does not cancel a call. In the stateless revision it does.
            if "Mcp-Session-Id" in self.context.request.headers:
                self.context.services.finish_later(self._cancel(request))
        await self.send_own()

    async def _cancel(self, request: Json) -> None:
        try:
            async with asyncio.timeout(CANCEL_SECONDS):
                (await self.context.forward(dumps(mcp.cancellation(request)), inflate=True)).release()
        except TimeoutError:
            pass


def _parse(data: bytes) -> object:
    try:
        return loads(data)
    except ValueError:
        return None


def _messages(document: object) -> list[Json]:
    return as_objects(document if isinstance(document, list) else [document])
