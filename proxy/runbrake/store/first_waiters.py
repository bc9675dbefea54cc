"""Tells replicas of each other's waiters. For each ceiling the store has one ticket: the one that has waited longest.

This only orders the calls. No ceiling depends on it, so a ticket that is late or lost does no harm.
"""

import json
import math
from collections.abc import Mapping
from typing import NamedTuple

from runbrake.core.accounting.turns import Ticket
from runbrake.core.types import digest
from runbrake.store.quotas import Quotas
from runbrake.store.together import together

TICKET_SECONDS = 4
"""A ticket that is not renewed counts for this long, so that is how long a dead process can hold up others."""


class _Stored(NamedTuple):
    text: str = ""
    ticket: Ticket | None = None
    expires: float = 0


async def exchange(quotas: Quotas, process: str, own: Mapping[str, Ticket | None], now: float) -> dict[str, Ticket]:
    """Offer this process's first ticket under each ceiling, or none. Return the tickets of others that stand.

    The names of this process's tickets start with `process`.
    """
    keys = [f"waiter {digest(ceiling)}" for ceiling in own]
    others = {}
    writes = []
    for (ceiling, ticket), key, text in zip(own.items(), keys, await quotas.facts(keys), strict=True):
        stored = _read(text, now)
        first = stored.ticket
        if first and not first.name.startswith(process) and not (ticket and ticket.is_before(first)):
            others[ceiling] = first
        elif ticket != first or (ticket and stored.expires < now + TICKET_SECONDS / 2):
            expires = math.ceil(now + TICKET_SECONDS)
            new = json.dumps([expires, *ticket]) if ticket else ""
            writes.append(quotas.swap_fact(key, stored.text, new, expires))
    await together(writes)
    return others


def _read(text: str | None, now: float) -> _Stored:
    if not text:
        return _Stored()
    expires, *fields = json.loads(text)
    if expires <= now:
        return _Stored(text)
    return _Stored(text, Ticket(*fields), expires)
