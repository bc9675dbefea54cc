"""Reads a model's replies and gives the agent one response: whole, or streamed."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TypeAlias

import aiohttp

from runbrake.core.faults import Cause, Fault
from runbrake.relay import headers as names
from runbrake.relay import upstream
from runbrake.relay.meter import Meter
from runbrake.relay.visit import Visit
from runbrake.wire import sse
from runbrake.wire.base import Format
from runbrake.wire.body import Body
from runbrake.wire.documents import Json, dumps, loads_object
from runbrake.wire.history import Round, Shown
from runbrake.wire.reply import Reply
from runbrake.wire.splicer import Holds


async def pass_on_error(visit: Visit, refused: upstream.Refused) -> None:
    """The upstream's own reply; or its own words as an error event, if a stream has begun."""
    response, data, outlet = refused.response, visit.without_own_keys(refused.data), visit.outlet
    outlet.stop_keep_alive()
    if not outlet.begun:
        outlet.whole(response.status, visit.reply_headers(response, inflated=True), data)
    elif outlet.error_event and (document := loads_object(data)) and document.get("error"):
        await outlet.write(outlet.error_event(document))
    else:
        raise Fault(Cause.UPSTREAM_FAILED, f"upstream {visit.target.name!r} answered a re-ask with {response.status}")


class Whole:
    """The agent gets the last reply. Text in a withheld one led up to a call that never ran, so it stays hidden."""

    shown: Shown = "thinking"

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
        if self._document.get("error") and not (meter.reply and meter.reply.usage):
            visit.outlet.whole(*self._head, visit.without_own_keys(data))
            meter.unbilled()
            meter.broke = True
            return None
        return meter.reply

    async def withhold(self, reply: Reply, judged: Round) -> Round:
        self._earlier.append(replace(reply, turn={}) if judged.is_a_failed_draft else reply)
        return judged

    async def mark(self, headers: Mapping[str, str]) -> None:
        self._head[1].update(headers)
        self._visit.outlet.add_headers(headers)

    async def deliver(self, refused: Collection[int]) -> None:
        if refused or self._earlier:
            self._visit.outlet.whole(
                *self._head, dumps(self._wire.rebuild_reply(self._document, refused, self._earlier))
            )


class Streamed:
    """Text flows at once, unless all is held, and a re-ask continues the same stream."""

    def __init__(self, visit: Visit, wire: Format, body: Body, holds: Holds, holds_all: bool) -> None:
        self.shown: Shown = "nothing" if holds_all else "all"
        self._visit = visit
        self._wire = wire
        self._splicer = wire.splicer(body, holds)
        self._splicer.holds_all = holds_all
        visit.outlet.error_event = self._splicer.error_event

    async def read(self, response: aiohttp.ClientResponse, start: bytes, meter: Meter) -> Reply | None:
        visit, splicer, parser = self._visit, self._splicer, sse.Parser()
        if not visit.outlet.begun:
            visit.outlet.stream(response.status, visit.reply_headers(response, inflated=True))
        if splicer.holds_all:
            visit.outlet.keep_alive(splicer.keep_alive, lambda: True)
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
        return self._visit.without_own_keys(passing) if splicer.upstream_error else passing

    async def _feed(self, events: list[sse.Event]) -> None:
        splicer, outlet = self._splicer, self._visit.outlet
        await outlet.write(self._pass(events))
        if splicer.holding:
            outlet.keep_alive(splicer.keep_alive, lambda: splicer.holding or splicer.round > 0)

    async def mark(self, headers: Mapping[str, str]) -> None:
        """Once the stream has begun, a comment carries what the agent must not miss."""
        outlet = self._visit.outlet
        if not outlet.begun:
            outlet.add_headers(headers)
            return
        for name in (names.OUTCOME, names.CRITIQUE):
            if headers.get(name, "pass") != "pass":
                await outlet.write(self._splicer.remark(f"{name}: {headers[name]}"))

    async def withhold(self, reply: Reply, judged: Round) -> Round:
        """Returns the round without its id, if the agent has not been told that."""
        is_named = self._splicer.is_named
        await self._visit.outlet.write(self._splicer.withhold(reply.usage.output if reply.usage else 0))
        return judged if is_named else judged._replace(id="")

    async def deliver(self, refused: Collection[int]) -> None:
        self._visit.outlet.stop_keep_alive()
        await self._visit.outlet.write(self._splicer.deliver(refused))


def _is_whole(last: sse.Event) -> bool:
    """Half an event would spoil the error event that follows it."""
    if last.data is None:
        return not last.raw.strip() or loads_object(last.raw) is not None
    return last.data.strip() == b"[DONE]" or loads_object(last.data) is not None


Replies: TypeAlias = Whole | Streamed
