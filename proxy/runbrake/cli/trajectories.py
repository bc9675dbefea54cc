"""`runbrake list`, `show`, `stop`, `resume` and `export`."""

import json
import shutil
import sys
import textwrap
from argparse import Namespace
from decimal import Decimal
from itertools import islice

from runbrake.cli.api import Api, filters
from runbrake.cli.terminal import as_cell, print_csv, print_table, printable

_COLUMNS = ("id", "policy", "state", "outcome", "steps", "calls", "refused", "cost", "last")
_NUMBERS = range(4, 8)
_MARKS = {"refusal": "x", "stop": "#", "error": "!", "notice": "!", "shadow": "?", "call": ">", "result": "<"}


def run(arguments: Namespace) -> int:
    {"list": _list, "show": _show, "export": _export}.get(arguments.command, _act)(Api(arguments.admin), arguments)
    return 0


def _list(api: Api, arguments: Namespace) -> None:
    query = [*filters(arguments), ("sort", arguments.sort), ("limit", str(min(arguments.limit + 1, 1000)))]
    rows = list(islice(api.listed(query), arguments.limit + 1))
    rows, more = rows[: arguments.limit], rows[arguments.limit :]
    table = [[str(row[key] if row[key] is not None else "") for key in _COLUMNS] for row in rows]
    if arguments.json:
        print("".join(f"{json.dumps(row)}\n" for row in rows), end="")
    elif arguments.csv:
        print_csv([_COLUMNS, *(list(map(as_cell, line)) for line in table)])
    elif rows:
        for row, line in zip(rows, table, strict=True):
            shadow = f" (shadow: {row['shadow_outcome'] or 'refusal'})" if row["shadowed"] else ""
            line[3] = (line[3] or "-") + shadow
            line[7:] = f"{Decimal(row['cost']):,.4f}", row["last"][:19].replace("T", " ")
        print_table([[*_COLUMNS[:7], f"cost {rows[0]['currency']}", "last (UTC)"], *table], _NUMBERS)
    if more or not rows:
        print("runbrake: there are more; raise --limit" if more else "runbrake: no trajectory fits", file=sys.stderr)


def _show(api: Api, arguments: Namespace) -> None:
    found = api.of_trajectory(arguments.id, "timeline")
    if arguments.json:
        print(json.dumps(found))
        return
    tokens, width = found["tokens"], max(60, shutil.get_terminal_size((120, 0)).columns)
    labels = "".join(f", {key}={value}" for key, value in found["labels"].items())
    lines = [
        f"{found['id']}: {': '.join(filter(None, (found['outcome'] or found['state'], found['reason'])))}",
        f"policy {found['policy']}{labels}, started {found['started']}",
        f"{found['steps']} steps, {tokens['input']:,} tokens in and {tokens['output']:,} out, "
        f"{found['cost']} {found['currency']}",
        "",
    ]
    for entry in found["timeline"]:
        lines.append(f"{entry['seconds']:8.1f}s {_MARKS.get(entry['kind'], ' ')} {entry['title']}")
        lines += [
            " " * 14 + line
            for part in entry["detail"].split("\n")
            for line in textwrap.wrap(printable(part), width - 14)
        ]
    print("\n".join(map(printable, lines)))


def _act(api: Api, arguments: Namespace) -> None:
    note = {"note": arguments.note} if vars(arguments).get("note") else {}
    found = api.of_trajectory(arguments.id, arguments.command, note)
    print(printable(f"{found['id']}: {found['outcome'] or found['state']}"))


def _export(api: Api, arguments: Namespace) -> None:
    count = 0
    for document in api.exported(filters(arguments)):
        print(json.dumps(document))
        count += 1
    print(f"runbrake: exported {count:,}", file=sys.stderr)
