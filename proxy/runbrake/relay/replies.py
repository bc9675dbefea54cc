"""Reads a model's replies and gives the agent one response: whole, or streamed."""

from collections.abc import Collection
from typing import TypeAlias

import aiohttp

from runbrake.core.faults import Cause, Fault
from runbrake.relay import upstream
from runbrake.relay.meter import Meter
from runbrake.relay.visit import Visit
from runbrake.wire import sse
from runbrake.wire.base import Body, Format, Holds, Reply
from runbrake.wire.documents import Json, dumps, loads_object


async def pass_on_error(visit: Visit, wire: Format, refused: upstream.Refused) -> None:
    """The upstream's own reply; or its own words as an error event, if a stream has begun."""
    response, data = refused.response, refused.data
    visit.outlet.stop_keep_alive()
    if not visit.outlet.begun:
        visit.outlet.whole(response.status, visit.reply_headers(response, inflated=True), data)
    elif (document := loads_object(data)) and document.get("error"):
        await visit.outlet.write(wire.error_event(document))
    else:
        raise Fault(Cause.UPSTREAM_FAILED, f"upstream {visit.target.name!r} answered a re-ask with {response.status}")


class Whole:
    """The agent gets the last reply. Text in a withheld one led up to a call that never ran, so it stays hidden."""

    def __init__(self, visit: Visit, wire: Format) -> None:
        self._visit = visit
        self._wire = wire
        self._earlier: list[Reply] = []
        self._document: Json = {}

    async def read(self, response: aiohttp.ClientResponse, start: bytes, meter: Meter) -> Reply | None:
        visit = self._visit
        data = await upstream.read_all(visit.target.name, response, start)
        self._head = response.status, visit.reply_headers(response, inflated=True)
        visit.outlet.whole(*self._head, data)
        self._document = loads_object(data) or {}
        meter.reply = self._wire.read_reply(self._document)
        if meter.reply is None and self._document.get("error"):
            meter.unbilled()
        return meter.reply

    async def withhold(self, reply: Reply) -> None:
        self._earlier.append(reply)

    async def deliver(self, refused: Collection[int]) -> None:
        if refused or self._earlier:
            self._visit.outlet.whole(
                *self._head, dumps(self._wire.rebuild_reply(self._document, refused, self._earlier))
            )


class Streamed:
    def __init__(self, visit: Visit, wire: Format, body: Body, holds: Holds) -> None:
        self._visit = visit
        self._wire = wire
        self._splicer = wire.splicer(body, holds)
        visit.outlet.carries_events = True

    async def read(self, response: aiohttp.ClientResponse, start: bytes, meter: Meter) -> Reply | None:
        visit, splicer, parser = self._visit, self._splicer, sse.Parser()
        if not splicer.round:
            visit.outlet.stream(response.status, visit.reply_headers(response, inflated=True))
        broke_off = Fault(Cause.UPSTREAM_FAILED, f"upstream {visit.target.name!r} ended its stream early")
        try:
            async for chunk in upstream.chunks(visit.target.name, response, upstream.MAX_REPLY_BYTES, start):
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
        meter.failed = not (
            reply.turn.get("content") or self._wire.calls_in(reply.turn) or self._wire.has_thinking(reply.turn)
        )
        if not splicer.upstream_error:
            raise broke_off
        if meter.failed and not reply.usage:
            meter.unbilled()
        return None

    async def _feed(self, events: list[sse.Event]) -> None:
        splicer, outlet = self._splicer, self._visit.outlet
        await outlet.write(b"".join([splicer.feed(event) for event in events if not splicer.upstream_error]))
        if splicer.holding:
            outlet.keep_alive(self._wire.keep_alive, lambda: splicer.holding or splicer.round > 0)

    async def withhold(self, reply: Reply) -> None:
        await self._visit.outlet.write(self._splicer.withhold(reply.usage.output if reply.usage else 0))

    async def deliver(self, refused: Collection[int]) -> None:
        self._visit.outlet.stop_keep_alive()
        await self._visit.outlet.write(self._splicer.deliver(refused))


def _is_whole(last: sse.Event) -> bool:
    """Half an event would spoil the error event that follows it."""
    if last.data is None:
        return not last.raw.strip()
    return last.data.strip() == b"[DONE]" or loads_object(last.data) is not None


Replies: TypeAlias = Whole | Streamed
