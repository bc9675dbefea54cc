"""Reads the store's index on behalf of a request."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from runbrake.relay.context import RequestContext
from runbrake.store.base import Store, StoreError


def is_bypassed(context: RequestContext) -> bool:
    """Tell whether the store is known to be down, and the operator lets requests pass without it."""
    return context.services.journal.health.failing and context.services.allow_on_store_error


@asynccontextmanager
async def reading(context: RequestContext) -> AsyncIterator[Store]:
    """If the store fails and the operator allows that, the block is left early, and the request finds nothing."""
    journal = context.services.journal
    try:
        async with journal.health.watch():
            await journal.index.flush()
            yield journal.store
    except StoreError:
        if not context.services.allow_on_store_error:
            raise
