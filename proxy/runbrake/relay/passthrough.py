"""Traffic that is not metered. Its bytes pass as they came, both ways."""

from contextlib import suppress

import aiohttp

from runbrake.core.faults import Fault
from runbrake.formats.framing.encodings import inflate
from runbrake.relay.context import RequestContext
from runbrake.relay.upstream import client as upstream


async def relay(context: RequestContext, body: bytes | None = None) -> None:
    async with await context.forward(body, inflate=False) as response:
        if response.ok or not context.target.upstream.headers:
            await pipe(context, response)
            return
        error = await upstream.read_all(context.target.name, response)
    with suppress(Fault):
        error = inflate(error, response.headers.get("Content-Encoding", ""), upstream.MAX_REPLY_BYTES)
    context.writer.whole(
        response.status, context.reply_headers(response, inflated=True), context.without_own_keys(error)
    )


async def pipe(
    context: RequestContext,
    response: aiohttp.ClientResponse,
    start: bytes = b"",
    extra_headers: dict[str, str] | None = None,
) -> None:
    """Sends on a reply, of which `start` has been read."""
    headers = context.reply_headers(response, inflated=False)
    headers.update(extra_headers or {})
    context.writer.stream(response.status, headers, response.content_length)
    await context.writer.begin()
    await context.writer.write(start)
    async for chunk in upstream.chunks(context.target.name, response):
        await context.writer.write(chunk)
