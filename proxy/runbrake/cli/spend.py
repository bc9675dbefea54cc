"""`runbrake spend`."""

import sys
from argparse import Namespace
from decimal import Decimal
from typing import Any

from runbrake.cli.api import Api
from runbrake.cli.terminal import as_cell, print_csv, print_table

_AMOUNTS = ["cost", "estimated", "calls", "input_tokens", "output_tokens"]


def run(arguments: Namespace) -> int:
    query = [(key, value) for key in ("month", "from", "to") if (value := vars(arguments)[key])]
    report = Api(arguments.admin).get("/api/spend", [*query, ("by", ",".join(arguments.by) or "model,tool")])
    (_print_csv if arguments.csv else _print_table)(report)
    for name in report["by"]:
        if report["rows"] and name not in ("model", "tool") and not any(row["by"][name] for row in report["rows"]):
            print(f"runbrake: no spend in this period has a label {name!r}", file=sys.stderr)
    return 0


def _amounts(row: Any) -> list[Any]:
    return [row["cost"], row["estimated"], row["calls"], row["tokens"]["input"], row["tokens"]["output"]]


def _print_csv(report: Any) -> None:
    print_csv([[*map(as_cell, report["by"]), *_AMOUNTS, "currency"]])
    print_csv([*map(as_cell, row["by"].values()), *_amounts(row), report["currency"]] for row in report["rows"])


def _print_table(report: Any) -> None:
    print(f"Spend in {report['currency']}, {report['from']} to {report['to']} (UTC)\n")
    names = len(report["by"])
    rows = [([name or "-" for name in row["by"].values()], row) for row in report["rows"]]
    rows.append((["total", *[""] * names][:names], report["total"]))
    places = max(2, *(len(row[key].partition(".")[2]) for _, row in rows for key in ("cost", "estimated")))
    table = [[*report["by"], *_AMOUNTS]]
    for group, row in rows:
        table.append(
            [*group, *(f"{Decimal(n):,.{places}f}" if isinstance(n, str) else f"{n:,}" for n in _amounts(row))]
        )
    print_table(table, range(names, len(table[0])))
