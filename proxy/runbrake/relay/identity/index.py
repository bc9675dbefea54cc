"""Reads the store's index on behalf of a request."""

from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext, suppress

from runbrake.relay.context import RequestContext
from runbrake.store.base import Store, StoreError


def is_bypassed(context: RequestContext) -> bool:
    """Tell whether the store is known to be down, and the operator lets requests pass without it."""
    return context.services.journal.health.failing and context.services.allow_on_store_error


def bearing_an_outage(context: RequestContext) -> AbstractContextManager[None]:
    """If the store fails and the operator allows that, the block is left early, and the request finds nothing."""
    if context.services.allow_on_store_error:
        return suppress(StoreError)
    return nullcontext()


@asynccontextmanager
async def reading(context: RequestContext) -> AsyncIterator[Store]:
    """A block that takes too long counts as an outage, so it should do little but wait for the store."""
    journal = context.services.journal
    async with journal.health.watch():
        await journal.index.flush()
        yield journal.store
