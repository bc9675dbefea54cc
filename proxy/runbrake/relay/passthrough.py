"""Traffic that is not metered. Its bytes pass as they came, both ways."""

from contextlib import suppress

import aiohttp

from runbrake.core.faults import Fault
from runbrake.relay import upstream
from runbrake.relay.visit import Visit
from runbrake.wire.encodings import inflate


async def relay(visit: Visit, body: bytes | None = None) -> None:
    async with await visit.forward(body, inflate=False) as response:
        if response.ok or not visit.target.upstream.headers:
            await pipe(visit, response)
            return
        error = await upstream.read_all(visit.target.name, response)
    with suppress(Fault):
        error = inflate(error, response.headers.get("Content-Encoding", ""), upstream.MAX_REPLY_BYTES)
    visit.outlet.whole(response.status, visit.reply_headers(response, inflated=True), visit.without_own_keys(error))


async def pipe(
    visit: Visit, response: aiohttp.ClientResponse, start: bytes = b"", extra_headers: dict[str, str] | None = None
) -> None:
    """Sends on a reply, of which `start` has been read."""
    headers = visit.reply_headers(response, inflated=False)
    headers.update(extra_headers or {})
    visit.outlet.stream(response.status, headers, response.content_length)
    await visit.outlet.begin()
    await visit.outlet.write(start)
    async for chunk in upstream.chunks(visit.target.name, response):
        await visit.outlet.write(chunk)
