"""`runbrake spend`."""

import csv
import sys
from argparse import Namespace
from decimal import Decimal
from typing import Any

from runbrake.cli import api

_AMOUNTS = ["cost", "estimated", "calls", "input_tokens", "output_tokens"]


def run(arguments: Namespace) -> int:
    query = {key: value for key in ("month", "from", "to") if (value := vars(arguments)[key])}
    try:
        report = api.get(arguments.admin, "/api/spend", query | {"by": ",".join(arguments.by) or "model,tool"})
    except api.ApiError as error:
        print(f"runbrake: {error}", file=sys.stderr)
        return 2
    (_print_csv if arguments.csv else _print_table)(report)
    for name in report["by"]:
        if report["rows"] and name not in ("model", "tool") and not any(row["by"][name] for row in report["rows"]):
            print(f"runbrake: no spend in this period has a label {name!r}", file=sys.stderr)
    return 0


def _amounts(row: Any) -> list[Any]:
    return [row["cost"], row["estimated"], row["calls"], row["tokens"]["input"], row["tokens"]["output"]]


def _print_csv(report: Any) -> None:
    def as_text(name: str) -> str:
        """A spreadsheet would run a cell that starts like a formula."""
        return f"'{api.printable(name)}" if name.lstrip().startswith(("=", "+", "-", "@")) else api.printable(name)

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*map(as_text, report["by"]), *_AMOUNTS, "currency"])
    writer.writerows([*map(as_text, row["by"].values()), *_amounts(row), report["currency"]] for row in report["rows"])


def _print_table(report: Any) -> None:
    print(f"Spend in {report['currency']}, {report['from']} to {report['to']} (UTC)\n")
    names = len(report["by"])
    rows = [([api.printable(name) or "-" for name in row["by"].values()], row) for row in report["rows"]]
    rows.append((["total", *[""] * names][:names], report["total"]))
    places = max(2, *(len(row[key].partition(".")[2]) for _, row in rows for key in ("cost", "estimated")))
    table = [[*report["by"], *_AMOUNTS]]
    for group, row in rows:
        table.append(
            [*group, *(f"{Decimal(n):,.{places}f}" if isinstance(n, str) else f"{n:,}" for n in _amounts(row))]
        )
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        print(
            "  ".join(cell.ljust(widths[at]) if at < names else cell.rjust(widths[at]) for at, cell in enumerate(line))
        )
