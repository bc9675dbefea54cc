"""Traffic that is not metered. Its bytes pass as they came, both ways."""

import aiohttp

from runbrake.relay import upstream
from runbrake.relay.visit import Visit


async def relay(visit: Visit, body: bytes | None = None) -> None:
    async with await visit.forward(body, inflate=False) as response:
        await pipe(visit, response)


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
