"""Bounds the memory of the large replies that are being read at once. One that finds no room is read later."""

import asyncio
from typing import Self

from runbrake.core.faults import Cause, Fault

SMALL_REPLY_BYTES = 2**20
"""So much of any reply is read without asking."""
ALL_REPLIES_BYTES = 8 * 2**20
"""The room for all but the oldest, which always goes on so that the replies cannot block each other."""
WAIT_SECONDS = 120


class Room:
    def __init__(self) -> None:
        self.shares: dict[Share, int] = {}
        """The bytes that each large reply holds, the oldest first."""
        self.freed = asyncio.Event()


class Share:
    """One reply's part of the room, which it gives back when its block ends."""

    def __init__(self, room: Room) -> None:
        self._room = room

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    async def hold(self, size: int) -> None:
        """Wait until the reply may grow to this size. Meanwhile its upstream is not read."""
        if size <= SMALL_REPLY_BYTES:
            return
        room = self._room
        room.shares[self] = size
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                while not self._fits():
                    room.freed.clear()
                    await room.freed.wait()
        except TimeoutError:
            problem = f"the upstream has answered, but other large replies left no room to read it in {WAIT_SECONDS} s"
            raise Fault(Cause.OVERLOADED, problem) from None

    def release(self) -> None:
        if self._room.shares.pop(self, None):
            self._room.freed.set()

    def _fits(self) -> bool:
        oldest, *others = self._room.shares
        return self is oldest or sum(self._room.shares[each] for each in others) <= ALL_REPLIES_BYTES
