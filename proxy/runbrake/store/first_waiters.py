"""Tells replicas of each other's waiters. For each ceiling the store has the first ticket of a few processes.

This only orders the calls. No ceiling depends on it, so a ticket that is late or lost does no harm.
"""

import json
import math
from collections.abc import Mapping

from runbrake.core.accounting.turns import Ticket
from runbrake.core.types import digest
from runbrake.store.quotas import Quotas
from runbrake.store.together import together

TICKET_SECONDS = 4
"""A ticket that is not renewed counts for this long, so that is how long a dead process can hold up others."""
MAX_TICKETS = 4
"""More than the very first is kept, so that the next is known as soon as that one has been admitted."""


async def exchange(quotas: Quotas, process: str, own: Mapping[str, Ticket | None], now: float) -> dict[str, Ticket]:
    """Offer this process's first ticket under each ceiling, or none. Return the first of the others.

    The names of this process's tickets start with `process`.
    """
    keys = [f"waiter {digest(ceiling)}" for ceiling in own]
    others = {}
    writes = []
    for (ceiling, ticket), key, text in zip(own.items(), keys, await quotas.facts(keys), strict=True):
        stored = _read(text, now)
        standing = {each: expires for each, expires in stored.items() if not each.name.startswith(process)}
        if standing:
            others[ceiling] = min(standing)
        if ticket:
            standing[ticket] = stored.get(ticket, 0)
            if standing[ticket] < now + TICKET_SECONDS / 2:
                standing[ticket] = math.ceil(now + TICKET_SECONDS)
        kept = sorted(standing.items())[:MAX_TICKETS]
        if dict(kept) != stored:
            writes.append(quotas.swap_fact(key, text or "", json.dumps(kept), now + TICKET_SECONDS))
    await together(writes)
    return others


def _read(text: str | None, now: float) -> dict[Ticket, float]:
    """Return the tickets that still count, each with when it expires."""
    return {Ticket(*fields): expires for fields, expires in json.loads(text or "[]") if expires > now}
