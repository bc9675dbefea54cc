"""Sends commands that do not depend on each other at the same time, so that they cost one round trip."""

import asyncio
from collections.abc import Awaitable, Sequence
from typing import TypeVar

T = TypeVar("T")


async def together(commands: Sequence[Awaitable[T]]) -> Sequence[T]:
    """Return the answers in the order of the commands."""
    # There is seldom more than one, and a task for it would cost more than the embedded store takes to answer.
    if len(commands) > 1:
        return await asyncio.gather(*commands)
    return [await command for command in commands]
