"""Sends commands that do not depend on each other at the same time, so that they cost one round trip."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
Item = TypeVar("Item")


async def together(commands: Sequence[Awaitable[T]]) -> Sequence[T]:
    """Return the answers in the order of the commands."""
    # There is seldom more than one, and a task for it would cost more than the embedded store takes to answer.
    if len(commands) > 1:
        return await asyncio.gather(*commands)
    return [await command for command in commands]


async def in_batches(work: Callable[[Item], Awaitable[T]], items: Sequence[Item], at_once: int) -> list[T]:
    """Work on so many items at a time. An error is raised only once its whole batch has ended."""
    results: list[T] = []
    for first in range(0, len(items), at_once):
        for result in await asyncio.gather(*map(work, items[first : first + at_once]), return_exceptions=True):
            if isinstance(result, BaseException):
                raise result
            results.append(result)
    return results
