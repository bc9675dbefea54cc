"""Waits behind this process's own work on the store, which is no outage and so is not watched by `Health`."""

import asyncio

from runbrake.store.base import Overloaded, StoreError
from runbrake.store.health import QUEUE_SECONDS, Health


async def queue_for(lock: asyncio.Lock | asyncio.Semaphore, health: Health, those_ahead: str) -> None:
    """Acquire the lock within a bounded time, or raise without it."""
    errors_before = health.errors
    try:
        async with asyncio.timeout(QUEUE_SECONDS):
            await lock.acquire()
    except TimeoutError:
        raise Overloaded(f"{those_ahead} kept this request waiting for {QUEUE_SECONDS} s") from None

    # If the store failed for a task ahead, those behind fail with it, or each would wait out a timeout in turn.
    if health.failing and health.errors != errors_before:
        lock.release()
        raise StoreError(health.problem)
