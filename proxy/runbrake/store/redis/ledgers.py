"""A day's ledger in Redis is a hash. It has one field for each account and each measure of spend."""

from collections import defaultdict
from collections.abc import Iterable

from runbrake.core.accounting.ledger import Spend


def as_fields(account: str, spend: Spend) -> dict[str, str]:
    return {f"{name} {account}": str(amount) for name, amount in spend._asdict().items() if amount}


def from_fields(fields: Iterable[tuple[bytes, bytes]]) -> dict[str, Spend]:
    rows: dict[str, dict[str, int]] = defaultdict(dict)
    for field, amount in fields:
        name, _, account = field.decode().partition(" ")
        rows[account][name] = int(amount)
    return {account: Spend(**measures) for account, measures in rows.items()}
