"""Reads a model's replies and gives the agent one response: whole, or streamed."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TypeAlias

import aiohttp

from runbrake.core.faults import Cause, Fault
from runbrake.core.rules import registry
from runbrake.formats.base import Format
from runbrake.formats.body import Body
from runbrake.formats.documents import Json, dumps, loads_object
from runbrake.formats.framing import sse
from runbrake.formats.reply import Reply
from runbrake.formats.splicer import StreamRules
from runbrake.history.edits import Round, Shown
from runbrake.relay import headers as names
from runbrake.relay.context import RequestContext
from runbrake.relay.meter import Meter
from runbrake.relay.upstream import client as upstream


async def pass_on_error(context: RequestContext, refused: upstream.Refused) -> None:
    """The upstream's own reply; or its own words as an error event, if a stream has begun."""
    response, data, writer = refused.response, context.without_own_keys(refused.data), context.writer
    writer.stop_keep_alive()
    if not writer.begun:
        writer.whole(response.status, context.reply_headers(response, inflated=True), data)
    elif writer.error_event and (document := loads_object(data)) and document.get("error"):
        await writer.write(writer.error_event(document))
    else:
        raise Fault(Cause.UPSTREAM_FAILED, f"upstream {context.target.name!r} answered a re-ask with {response.status}")


class Whole:
    """The agent gets the last reply. Text in a withheld one led up to a call that never ran, so it stays hidden."""

    shown: Shown = "thinking"

    def __init__(self, context: RequestContext, wire: Format) -> None:
        self._context = context
        self._wire = wire
        self._earlier: list[Reply] = []
        self._document: Json = {}

    async def read(self, response: aiohttp.ClientResponse, start: bytes, meter: Meter) -> Reply | None:
        context = self._context
        data = await upstream.read_all(context.target.name, response, start)
        if registry.guards_replies(meter.policy):
            data = self._wire.checked_reply(data)
        self._head = response.status, context.reply_headers(response, inflated=True)
        context.writer.whole(*self._head, data)
        self._document = loads_object(data) or {}
        meter.reply = self._wire.read_reply(self._document)
        if self._document.get("error") and not (meter.reply and meter.reply.usage):
            context.writer.whole(*self._head, context.without_own_keys(data))
            meter.unbilled()
            meter.broke = True
            return None
        return meter.reply

    async def withhold(self, reply: Reply, judged: Round) -> Round:
        self._earlier.append(replace(reply, turn={}) if judged.is_a_failed_draft else reply)
        return judged

    async def mark(self, headers: Mapping[str, str]) -> None:
        self._head[1].update(headers)
        self._context.writer.add_headers(headers)

    async def deliver(self, refused: Collection[int]) -> None:
        if refused or self._earlier:
            self._context.writer.whole(
                *self._head, dumps(self._wire.rebuild_reply(self._document, refused, self._earlier))
            )


class Streamed:
    """Text flows at once, unless all is held, and a re-ask continues the same stream."""

    def __init__(self, context: RequestContext, wire: Format, body: Body, rules: StreamRules) -> None:
        self.shown: Shown = "nothing" if rules.holds_all else "all"
        self._context = context
        self._wire = wire
        self._splicer = wire.splicer(body, rules)
        context.writer.error_event = self._splicer.error_event

    async def read(self, response: aiohttp.ClientResponse, start: bytes, meter: Meter) -> Reply | None:
        context, splicer, parser = self._context, self._splicer, sse.Parser()
        if not context.writer.begun:
            context.writer.stream(response.status, context.reply_headers(response, inflated=True))
        if splicer.holds_all:
            context.writer.keep_alive(splicer.keep_alive, lambda: True)
        broke_off = Fault(Cause.UPSTREAM_FAILED, f"upstream {context.target.name!r} ended its stream early")
        try:
            async for chunk in upstream.chunks(context.target.name, response, upstream.MAX_REPLY_BYTES, start):
                await self._feed(parser.feed(chunk))
                if splicer.upstream_error:
                    break
            else:
                await self._feed([event for event in parser.finish() if _is_whole(event)])
        except Fault as fault:
            broke_off = fault
        finally:
            reply = meter.reply = splicer.reply()
        if reply.ended and not splicer.upstream_error:
            return reply
        meter.broke = True
        meter.failed = not self._wire.has_output(reply.turn)
        if not splicer.upstream_error:
            raise broke_off
        if meter.failed and not reply.usage:
            meter.unbilled()
        return None

    def _pass(self, events: list[sse.Event]) -> bytes:
        splicer = self._splicer
        passing = b"".join([splicer.feed(event) for event in events if not splicer.upstream_error])
        return self._context.without_own_keys(passing) if splicer.upstream_error else passing

    async def _feed(self, events: list[sse.Event]) -> None:
        splicer, writer = self._splicer, self._context.writer
        await writer.write(self._pass(events))
        if splicer.holding:
            writer.keep_alive(splicer.keep_alive, lambda: splicer.holding or splicer.round > 0)

    async def mark(self, headers: Mapping[str, str]) -> None:
        """Once the stream has begun, a comment carries what the agent must not miss."""
        writer = self._context.writer
        if not writer.begun:
            writer.add_headers(headers)
            return
        for name in (names.OUTCOME, names.CRITIQUE):
            if headers.get(name, "pass") != "pass":
                await writer.write(self._splicer.remark(f"{name}: {headers[name]}"))

    async def withhold(self, reply: Reply, judged: Round) -> Round:
        """Returns the round without its id, if the agent has not been told that."""
        is_named = self._splicer.is_named
        await self._context.writer.write(self._splicer.withhold(reply.usage.output if reply.usage else 0))
        return judged if is_named else judged._replace(id="")

    async def deliver(self, refused: Collection[int]) -> None:
        self._context.writer.stop_keep_alive()
        await self._context.writer.write(self._splicer.deliver(refused))


def _is_whole(last: sse.Event) -> bool:
    """Half an event would spoil the error event that follows it."""
    if last.data is None:
        return not last.raw.strip() or loads_object(last.raw) is not None
    return last.data.strip() == b"[DONE]" or loads_object(last.data) is not None


Replies: TypeAlias = Whole | Streamed
