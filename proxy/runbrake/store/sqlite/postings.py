"""The SQL that the plain counters and the quotas have in common: ledgers, the ids of postings, and grants."""

import sqlite3
from functools import cache

from runbrake.core.accounting.ledger import Spend

_SLACK = 3600
"""The ids of a trajectory are kept this much longer than is asked, so that their rows are seldom written again."""
_NO_POSTING = ""
"""No id of the trajectory expires before the row with this id, unless an older release has added it since."""


def ledger_table(name: str) -> str:
    return f"""CREATE TABLE IF NOT EXISTS {name} (
        tenant TEXT, day TEXT, account TEXT,
        cost INTEGER, estimated INTEGER, calls INTEGER, input INTEGER, output INTEGER, expires REAL,
        PRIMARY KEY (tenant, day, account))"""


@cache
def add_to_ledger(table: str) -> str:
    return f"""INSERT INTO {table} VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (tenant, day, account)
        DO UPDATE SET {", ".join(f"{name} = {name} + excluded.{name}" for name in Spend._fields)}"""


def is_new_posting(db: sqlite3.Connection, tenant: str, trajectory: str, posting: str, remember_until: float) -> bool:
    """Take a posting's id, and return whether this is the first time."""
    row = tenant, trajectory, posting, remember_until + _SLACK
    if db.execute("INSERT OR IGNORE INTO posted VALUES (?, ?, ?, ?)", row).rowcount:
        return True
    db.execute(
        "UPDATE posted SET expires = ?4 WHERE tenant = ?1 AND trajectory = ?2 AND id = ?3 AND expires < ?5",
        (*row, remember_until),
    )
    return False


def remember_postings(db: sqlite3.Connection, tenant: str, trajectory: str, until: float) -> None:
    """Keep all the ids that the trajectory has had taken at least until this time."""
    query = "SELECT 1 FROM posted WHERE tenant = ? AND trajectory = ? AND id = ? AND expires >= ?"
    if db.execute(query, (tenant, trajectory, _NO_POSTING, until)).fetchone():
        return
    expires = until + _SLACK
    db.execute(
        "UPDATE posted SET expires = ?3 WHERE tenant = ?1 AND trajectory = ?2 AND expires < ?3",
        (tenant, trajectory, expires),
    )
    db.execute("INSERT OR IGNORE INTO posted VALUES (?, ?, ?, ?)", (tenant, trajectory, _NO_POSTING, expires))


def granted(db: sqlite3.Connection, tenant: str, counter: str, now: float) -> dict[float, int]:
    """Return what a counter of either kind has been granted beyond `now`, by when that ends."""
    query = "SELECT ends, amount FROM grant_amounts WHERE tenant = ? AND counter = ? AND ends > ?"
    return dict(db.execute(query, (tenant, counter, now)))
