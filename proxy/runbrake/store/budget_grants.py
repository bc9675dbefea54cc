"""Raises the limit of one counter of a shared budget, once for each `Idempotency-Key`."""

import json
import secrets

from runbrake.core.accounting.budgets import BudgetGrant, Slot
from runbrake.core.faults import Cause, Fault
from runbrake.core.types import digest, stored_key
from runbrake.store.base import Store
from runbrake.store.quotas import MAX_GRANT_ENDS, MAX_GRANTED, NewGrant

KEY_SECONDS = 86400
"""For how long after its grant has ended a key is remembered. A repeat may come in the next period."""


async def grant(store: Store, slot: Slot, granted: BudgetGrant, idempotency_key: str) -> bool:
    """Return False if the grant was made before. Raise a Fault if its key was used for another, or there is no room."""
    # The receipt says what was asked for, and by which request. So a write that the store's client repeats is still
    # known as this request's own.
    request = secrets.token_hex(8)
    asked = digest(stored_key((slot.by, slot.unit, granted.amount)))
    new = NewGrant(
        slot.budget,
        slot.counter,
        granted.amount,
        granted.ends,
        record=json.dumps(granted),
        receipt_key=stored_key(("grant", slot.budget, idempotency_key or request)),
        receipt=f"{asked} {request}",
        receipt_expires=granted.ends + KEY_SECONDS,
    )
    receipt = await store.quotas.grant(new, granted.at)
    if receipt is None:
        bounds = f"at most {slot.text(MAX_GRANTED)} in all, and in a sliding window {MAX_GRANT_ENDS} grants at a time"
        raise Fault(Cause.CONFLICT, f"{slot.name} can be granted {bounds}; raise its limit in the config")
    if not receipt.startswith(f"{asked} "):
        raise Fault(Cause.CONFLICT, "this Idempotency-Key was used for a grant with another amount or another `by`")
    return receipt == new.receipt
