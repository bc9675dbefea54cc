"""A tool behind plain HTTP. The body of its reply is never changed."""

from urllib.parse import parse_qsl, urlencode

import aiohttp

from runbrake.config.schema import route_fits
from runbrake.core.events import OUTAGE
from runbrake.core.faults import Fault
from runbrake.core.types import Call, digest
from runbrake.formats.documents import canonical_text
from runbrake.formats.framing.encodings import inflate
from runbrake.relay import headers, passthrough
from runbrake.relay.context import RequestContext
from runbrake.relay.ticket import Refusal, Ticket
from runbrake.relay.upstream import client as upstream

READ_AHEAD_BYTES = 2**20
READ_AHEAD_SECONDS = 0.1
"""How long a reply of unknown length is kept back, so that its start can be quoted to a repeat."""


async def relay(context: RequestContext) -> None:
    call = _read_call(context)
    # The query and the body may hold credentials that we cannot recognise, so they are kept as a digest alone.
    ticket = Ticket(context, Call("", call.name, f"{context.request.method} #{digest(call.arguments)}"), in_full=call)
    refusal = await ticket.admit()
    if not refusal:
        try:
            async with context.within(seconds := ticket.seconds()):
                await _forward(context, ticket)
        except TimeoutError:
            refusal = await ticket.cut_off(seconds or 0)
        except Fault as fault:
            await ticket.settle(cost=0 if isinstance(fault, upstream.Unreached) else None, cause=OUTAGE)
            raise
        finally:
            await ticket.abandon()
    if refusal:
        _refuse(context, refusal)


def _read_call(context: RequestContext) -> Call:
    target, method = context.target, context.request.method
    routes = target.upstream.tools.items()
    tool = next((name for name, route in routes if route_fits(route, method, target.path)), target.name)
    path, _, query = target.rest.partition("?")
    body = context.plain_body().decode("utf-8", "surrogateescape")
    if context.request.content_type == "application/x-www-form-urlencoded":
        body = _sorted(body)
    return Call("", tool, f"{method} {path}?{_sorted(query)} {canonical_text(body)}")


def _sorted(form: str) -> str:
    pairs = parse_qsl(form, keep_blank_values=True, errors="surrogateescape")
    return urlencode(sorted(pairs, key=lambda pair: pair[0]), errors="surrogateescape")


async def _forward(context: RequestContext, ticket: Ticket) -> None:
    async with await context.forward(inflate=False) as response:
        cost, start = response.headers.get(headers.TOOL_COST), b""
        try:
            wait = READ_AHEAD_SECONDS if response.content_length is None else None
            start = await upstream.read_start(context.target.name, response, READ_AHEAD_BYTES, wait)
        finally:
            bounced = upstream.asks_for_a_resend(response)
            text, rest = _read_result(start, response)
            await ticket.settle(
                text,
                cost,
                cause=upstream.failure(response, ticket.call),
                media=rest,
                retry_after=upstream.excuse(response),
                bounced=bounced,
            )
        told = {headers.NOTICE: ticket.notice.encode("unicode_escape").decode()} if ticket.notice else {}
        await passthrough.pipe(context, response, start, told)


def _read_result(start: bytes, response: aiohttp.ClientResponse) -> tuple[str | None, str]:
    """Its text, and a digest of a body that is not text. None for a good reply whose body is yet to come."""
    try:
        data = inflate(start, response.headers.get("Content-Encoding", ""), 4 * READ_AHEAD_BYTES)
    except Fault:
        data = b"\0" + start
    if response.ok and not start and not response.content.at_eof():
        return None, ""
    return ("", digest(data)) if b"\0" in data else (data.decode("utf-8", "replace"), "")


def _refuse(context: RequestContext, refusal: Refusal) -> None:
    if context.writer.begun:
        context.writer.abort()
        return
    document = {"error": refusal.code, "observation": refusal.observation}
    stop = {"runbrake": refusal.stop} if refusal.stop else {}
    context.writer.json(context.target.upstream.refusal_status, document | stop, refusal.headers)
