"""A TCP relay in front of the proxy. It changes no byte, and shows the requests that never reach the provider."""

import asyncio
import re
from contextlib import suppress
from urllib.parse import urlsplit


class Tap:
    def __init__(self):
        self.url = self.target = None
        self._connections = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        await self._server.wait_closed()

    def statuses(self, path):
        """The status of each POST to a path, sorted. A request with no reply fails the test."""
        found = []
        for sent, received in self._connections:
            requests = re.findall(rb"(GET|HEAD|POST|DELETE) (/[^\s?]*)\S* HTTP/1\.1\r\n", sent)
            replies = re.findall(rb"HTTP/1\.1 (\d{3}) [^\r\n]*\r\n", received)
            if (wanted := (b"POST", path.encode())) in requests:
                found += [int(status) for request, status in zip(requests, replies, strict=True) if request == wanted]
        return sorted(found)

    async def _relay(self, from_client, to_client):
        target = urlsplit(self.target)
        from_proxy, to_proxy = await asyncio.open_connection(target.hostname, target.port)
        sent, received = bytearray(), bytearray()
        self._connections.append((sent, received))
        await asyncio.gather(_copy(from_client, to_proxy, sent), _copy(from_proxy, to_client, received))


async def _copy(reader, writer, record):
    with suppress(ConnectionError):
        while data := await reader.read(2**16):
            record += data
            writer.write(data)
            await writer.drain()
    writer.close()
