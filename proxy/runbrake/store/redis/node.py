"""Carries commands to one Redis server. Those of one turn of the event loop travel together, as a pipeline.

So a burst needs few connections and few round trips. A connection has one batch at a time, so a large answer holds up
only the commands that left with it.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from redis import exceptions
from redis.asyncio import Redis

from runbrake.store.redis.silence import SILENT_SECONDS, Silence
from runbrake.store.redis.wires import Wire

Words = Sequence[str | bytes | float]

MAX_CONNECTIONS = 8
MAX_BATCH = 256
SPARE_SECONDS = 10
"""A connection that has not been needed for this long is closed, unless it is the last."""
_SOCKET_BYTES = 8 * 2**20
"""So much of a batch may lie in the kernel's buffers, where its progress cannot be seen. It is allowed a second."""
_read_answer = Redis(protocol=2, driver_info=None).parse_response
"""It gives each command's answer the shape that redis-py does. This client never connects."""


class _Command(NamedTuple):
    words: Words
    answer: asyncio.Future[Any]


class Node:
    def __init__(self, new_wire: Callable[[], Wire]) -> None:
        self._new_wire = new_wire
        self._queue: deque[_Command] = deque()
        """Each command here has a task that waits for it, which bounds their number."""
        self._free: deque[Wire] = deque()
        """The one that was used last is on the right."""
        self._carriers: set[asyncio.Task[None]] = set()
        self._is_carrier_coming = False

    def send(self, words: Words) -> asyncio.Future[Any]:
        """Return the future answer. If it is cancelled before its batch leaves, the command is not sent."""
        answer = asyncio.get_running_loop().create_future()
        self._queue.append(_Command(words, answer))
        self._call_a_carrier()
        return answer

    def _call_a_carrier(self) -> None:
        if self._queue and not self._is_carrier_coming and len(self._carriers) < MAX_CONNECTIONS:
            self._is_carrier_coming = True
            self._carriers.add(asyncio.create_task(self._carry()))

    async def _carry(self) -> None:
        self._is_carrier_coming = False
        batch: list[_Command] = []
        while self._queue and len(batch) < MAX_BATCH:
            command = self._queue.popleft()
            if not command.answer.done():
                batch.append(command)
        self._call_a_carrier()
        try:
            if batch:
                await self._exchange(batch)
        except Exception as error:  # noqa: BLE001
            _fail(batch, error)
            if isinstance(error, TimeoutError):
                # Those in the queue would each wait out the same silence in turn.
                _fail(self._queue, error)
            # Whatever broke this connection has probably broken the others.
            await self._close_free(keep=0)
        finally:
            self._carriers.discard(asyncio.current_task())
            self._call_a_carrier()

    async def _exchange(self, batch: list[_Command]) -> None:
        wire = self._free.pop() if self._free else self._new_wire()
        try:
            packed = wire.pack_commands(command.words for command in batch)
            unseen = min(sum(map(len, packed)), _SOCKET_BYTES)
            async with Silence(wire.progress, SILENT_SECONDS + unseen / _SOCKET_BYTES):
                await wire.send_packed_command(packed, check_health=False)
                for command in batch:
                    await _pass_on_answer(wire, command)
        except BaseException:
            await wire.disconnect(nowait=True)
            raise
        wire.used_at = asyncio.get_running_loop().time()
        self._free.append(wire)
        if self._free[0].used_at < wire.used_at - SPARE_SECONDS:
            await self._close_free(keep=1)

    async def _close_free(self, keep: int) -> None:
        while len(self._free) > keep:
            await self._free.popleft().disconnect(nowait=True)

    @property
    def is_busy(self) -> bool:
        return bool(self._carriers)

    async def close(self) -> None:
        self._queue.clear()
        for carrier in self._carriers:
            carrier.cancel()
        await asyncio.gather(*self._carriers, return_exceptions=True)
        await self._close_free(keep=0)


async def _pass_on_answer(wire: Wire, command: _Command) -> None:
    try:
        answer = await _read_answer(wire, str(command.words[0]))
    except exceptions.ResponseError as error:
        _fail([command], error)
        return
    if not command.answer.done():
        command.answer.set_result(answer)


def _fail(commands: Iterable[_Command], error: Exception) -> None:
    for command in commands:
        if not command.answer.done():
            command.answer.set_exception(error)
