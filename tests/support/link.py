"""A slow network in front of a server on loopback. It is a process of its own, so a busy test adds no delay to it."""

import asyncio
import math
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

PIECE_BYTES = 2**16
MAX_PIECES_ON_THE_WAY = 256


@contextmanager
def link(url, round_trip=0.0, bits_a_second=math.inf):
    """Yield a URL that leads to the same server, so many seconds away. All connections share the bandwidth."""
    far_port = urlsplit(url).port
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        arguments = [listener.fileno(), far_port, round_trip, bits_a_second]
        command = [sys.executable, "-I", __file__, *map(str, arguments)]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            try:
                yield url.replace(f":{far_port}", f":{listener.getsockname()[1]}")
            finally:
                process.kill()


class Direction:
    def __init__(self, delay, bits_a_second):
        self.delay = delay
        self.bits_a_second = bits_a_second
        self.free_at = 0.0

    async def carry(self, reader, writer):
        on_the_way = asyncio.Queue(MAX_PIECES_ON_THE_WAY)
        sending = asyncio.create_task(self._send(reader, on_the_way))
        loop = asyncio.get_running_loop()
        with suppress(ConnectionError):
            while True:
                arrives_at, piece = await on_the_way.get()
                await asyncio.sleep(arrives_at - loop.time())
                if not piece:
                    break
                writer.write(piece)
                await writer.drain()
        sending.cancel()
        writer.close()

    async def _send(self, reader, on_the_way):
        loop = asyncio.get_running_loop()
        piece = None
        while piece != b"":
            try:
                piece = await reader.read(PIECE_BYTES)
            except ConnectionError:
                piece = b""
            self.free_at = max(self.free_at, loop.time()) + len(piece) * 8 / self.bits_a_second
            await on_the_way.put((self.free_at + self.delay, piece))
            # A connection sends a piece at a time, so a large answer does not shut out the others.
            await asyncio.sleep(self.free_at - loop.time())


async def serve(descriptor, far_port, round_trip, bits_a_second):
    there = Direction(round_trip / 2, bits_a_second)
    back = Direction(round_trip / 2, bits_a_second)

    async def connect(reader, writer):
        try:
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", far_port)
        except OSError:
            writer.close()
            return
        await asyncio.gather(there.carry(reader, far_writer), back.carry(far_reader, writer))

    server = await asyncio.start_server(connect, sock=socket.socket(fileno=descriptor), backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]), float(sys.argv[4])))
