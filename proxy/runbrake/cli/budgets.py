"""`runbrake budgets` prints where the shared budgets of a running sidecar stand."""

from argparse import Namespace
from typing import Any

from runbrake.cli.api import Api
from runbrake.cli.terminal import print_message, print_table


def run(arguments: Namespace) -> int:
    found = Api(arguments.admin).get("/api/budgets")
    rows = found["budgets"]
    if not rows:
        print_message("no shared budget is in use")
        return 0
    table = [["budget", "by", "per", "used", "held", "limit", "unit", "note"]]
    table += [_cells(row, found["currency"]) for row in rows[: arguments.limit]]
    print_table(table, right=range(3, 6))
    if len(rows) > arguments.limit:
        print_message(f"these are the {arguments.limit} fullest of {len(rows)}; --limit shows more")
    return 0


def _cells(row: Any, currency: str) -> list[str]:
    by = ",".join(f"{name}={value}" for name, value in row["by"].items())
    unit = "calls" if row.get("unit") == "calls" else currency
    return [row["name"], by or "-", row["per"], row["used"], row["held"], row["limit"], unit, ", ".join(_notes(row))]


def _notes(row: Any) -> list[str]:
    notes = []
    if row["mode"] == "shadow":
        notes.append("shadow mode")
    # A sidecar of an older release sends neither field.
    since = row.get("counted_since")
    if since != row.get("starts"):
        notes.append(f"counted since {since or 'an unknown time'}")
    return notes
