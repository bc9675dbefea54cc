"""Reads the command line."""

import argparse
import os
import re
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from runbrake import __version__

_CONFIG = "a YAML file or a folder of them; without it, the built-in config"
_RECORDINGS = "JSON Lines, gzipped or not; - is standard input"
_ADMIN = "127.0.0.1:4101"
_NAME = r"[A-Za-z0-9][A-Za-z0-9._/-]{0,127}"


def _address(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[(.+)\]|([^:/]+)):(\d{1,5})/?", text.strip().removeprefix("http://"))
    if not found or int(found[3]) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not HOST:PORT")
    return found[1] or found[2], int(found[3])


def _tenant(text: str) -> str:
    if not re.fullmatch(_NAME, text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a name: use letters, digits, '.', '_', '/' and '-'")
    return text


def _label(text: str) -> tuple[str, str]:
    found = re.fullmatch(rf"({_NAME})=(.{{1,200}})", text.strip())
    if not found or not found[2].isprintable():
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return found[1], found[2]


def _on_store_error(text: str) -> str:
    if text.lower() not in ("deny", "allow"):
        raise argparse.ArgumentTypeError(f"{text!r} is not deny or allow")
    return text.lower()


def _flag(
    command: argparse.ArgumentParser, name: str, metavar: str, meaning: str, default: str | None = None, **options: Any
) -> None:
    """A flag that is also a variable."""
    variable = f"RUNBRAKE_{name.upper().replace('-', '_')}"
    shown = f"{meaning} [{variable}{f', default {default}' if default else ''}]"
    command.add_argument(
        f"--{name}", metavar=metavar, help=shown, default=os.environ.get(variable) or default, **options
    )


def _add_serve_flags(serve: argparse.ArgumentParser) -> None:
    flag = partial(_flag, serve)
    flag("config", "PATH", _CONFIG, type=Path)
    flag("listen", "HOST:PORT", "where agents connect", "127.0.0.1:4100", type=_address)
    flag("admin", "HOST:PORT", "probes, metrics and the API", _ADMIN, type=_address)
    flag(
        "store",
        "URL",
        "sqlite:///ABSOLUTE/PATH, memory:// or a Redis URL; without it, a SQLite file in your state folder",
    )
    flag("on-store-error", "deny|allow", "whether requests pass while the store is down", "deny", type=_on_store_error)
    flag("tenant", "NAME", "a namespace for trajectory ids, budgets and the ledger", "default", type=_tenant)
    meaning = "a label for policies, budgets and the ledger; may be repeated [RUNBRAKE_LABEL, with commas between]"
    serve.add_argument("--label", metavar="K=V", action="append", type=_label, help=meaning)


def _add_spend_flags(spend: argparse.ArgumentParser) -> None:
    _flag(
        spend,
        "admin",
        "HOST:PORT",
        "a sidecar's admin listener; the token is RUNBRAKE_ADMIN_TOKEN",
        _ADMIN,
        type=_address,
    )
    meaning = "model, tool, policy, day, tenant, or a label's name; several may be given, with commas between"
    spend.add_argument("--by", metavar="NAME", action="append", default=[], help=meaning)
    spend.add_argument("--month", metavar="YYYY-MM", help="by default this month, in UTC")
    spend.add_argument("--from", metavar="YYYY-MM-DD", help="the first day, in place of --month")
    spend.add_argument("--to", metavar="YYYY-MM-DD", help="the last day")
    spend.add_argument("--csv", action="store_true", help="print CSV")


def _add_replay_flags(replay: argparse.ArgumentParser) -> None:
    _flag(replay, "config", "PATH", _CONFIG, type=Path)
    replay.add_argument("--policy", metavar="NAME", help="use this policy, whatever its `match` says")
    _add_labels(replay)
    replay.add_argument("--json", action="store_true", help="print one line of JSON a trajectory")
    replay.add_argument("files", metavar="FILE", nargs="+", help=_RECORDINGS)


def _add_labels(command: argparse.ArgumentParser) -> None:
    meaning = "a label for policies to match"
    command.add_argument("--label", metavar="K=V", action="append", default=[], type=_label, help=meaning)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="runbrake", description="A sidecar proxy that bounds an unmodified agent.")
    parser.add_argument("--version", action="version", version=f"runbrake {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    _add_serve_flags(commands.add_parser("serve", help="run the sidecar"))
    run = commands.add_parser("run", help="run one agent behind a private proxy, and print what it used")
    _flag(run, "config", "PATH", _CONFIG, type=Path)
    _add_labels(run)
    run.add_argument("argv", metavar="-- COMMAND", nargs=argparse.REMAINDER, help="the agent, and its arguments")
    check = commands.add_parser("check", help="validate a config")
    check.add_argument("path", metavar="PATH", type=Path, help="a YAML file or a folder of them")
    _add_replay_flags(commands.add_parser("replay", help="say what a policy would have done to recorded trajectories"))
    _add_spend_flags(commands.add_parser("spend", help="show the spend ledger of a running sidecar"))
    commands.add_parser("demo", help="show a stuck agent being stopped; needs no key and no network")
    return parser


def main() -> int:
    parser = _parser()
    arguments = parser.parse_args()
    if arguments.command == "serve":
        try:
            inherited = [_label(text) for text in os.environ.get("RUNBRAKE_LABEL", "").split(",") if text.strip()]
        except argparse.ArgumentTypeError as error:
            parser.error(f"RUNBRAKE_LABEL: {error}")
        arguments.label = dict(inherited + (arguments.label or []))
    try:
        return int(import_module(f"runbrake.cli.{arguments.command}").run(arguments))
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
