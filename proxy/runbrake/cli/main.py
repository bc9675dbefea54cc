"""Reads the command line."""

import argparse
import io
import os
import re
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from runbrake import __version__
from runbrake.cli import labels
from runbrake.cli.api import ApiError

_CONFIG = "a YAML file or a folder of them; without it, the built-in config"
_RECORDINGS = "JSON Lines, gzipped or not; - is standard input"
_ADMIN = "127.0.0.1:4101"
_MODULES = dict.fromkeys(("list", "show", "stop", "resume", "export"), "trajectories")


def _address(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[(.+)\]|([^:/]+)):(\d{1,5})/?", text.strip().removeprefix("http://"))
    if not found or int(found[3]) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not HOST:PORT")
    return found[1] or found[2], int(found[3])


def _tenant(text: str) -> str:
    if not re.fullmatch(labels.NAME, text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a name: use letters, digits, '.', '_', '/' and '-'")
    return text


def _positive(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)


def _seconds(text: str) -> float:
    from runbrake.config.values import read_duration  # pydantic is slow to import, and most commands need none

    try:
        return read_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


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
    flag("labels-file", "PATH", "more labels, as the downward API writes them", type=labels.from_file)
    flag("drain", "DURATION", "how long open requests may go on after SIGTERM", "20s", type=_seconds)
    is_set = os.environ.get("RUNBRAKE_ADMIN_ONLY", "").strip().lower() in ("1", "true", "yes")
    meaning = "a fleet's console: the admin listener alone [RUNBRAKE_ADMIN_ONLY=true]"
    serve.add_argument("--admin-only", action="store_true", default=is_set, help=meaning)
    meaning = "a label for policies, budgets and the ledger; may be repeated [RUNBRAKE_LABEL, with commas between]"
    serve.add_argument("--label", metavar="K=V", action="append", type=labels.one, help=meaning)


def _add_admin(command: argparse.ArgumentParser) -> argparse.ArgumentParser:
    _flag(command, "admin", "HOST:PORT", "an admin listener; the token is RUNBRAKE_ADMIN_TOKEN", _ADMIN, type=_address)
    return command


def _add_filters(command: argparse.ArgumentParser) -> argparse.ArgumentParser:
    _add_admin(command)
    for name, meaning in [
        ("outcome", "such as step_limit"),
        ("state", "active, answered or stopped"),
        ("policy", "a name"),
    ]:
        command.add_argument(
            f"--{name}", metavar="NAME", action="append", default=[], help=f"{meaning}; may be repeated"
        )
    _add_labels(command, "only those with this label")
    command.add_argument("--since", metavar="DURATION", help="only those with traffic since, such as 2h")
    command.add_argument("--live", action="store_true", help="only those that are neither stopped nor idle")
    command.add_argument("--refused", action="store_true", help="only those with a refused call")
    command.add_argument(
        "--shadowed", action="store_true", help="only those that shadow mode would have stopped or refused"
    )
    return command


def _add_list_flags(listing: argparse.ArgumentParser) -> None:
    _add_filters(listing)
    listing.add_argument("--sort", choices=("last", "started", "cost", "steps"), default="last", help="largest first")
    listing.add_argument("--limit", metavar="N", type=_positive, default=50, help="50 by default")
    form = listing.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON Lines")
    form.add_argument("--csv", action="store_true", help="print CSV")


def _add_id(command: argparse.ArgumentParser) -> argparse.ArgumentParser:
    _add_admin(command).add_argument("id", metavar="ID")
    return command


def _add_spend_flags(spend: argparse.ArgumentParser) -> None:
    _add_admin(spend)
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


def _add_labels(command: argparse.ArgumentParser, meaning: str = "a label for policies to match") -> None:
    command.add_argument("--label", metavar="K=V", action="append", default=[], type=labels.one, help=meaning)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="runbrake", description="A sidecar proxy that bounds an unmodified agent.")
    parser.add_argument("--version", action="version", version=f"runbrake {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, help: str, **options: Any) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=help, description=f"{help[0].upper()}{help[1:]}.", **options)

    _add_serve_flags(add("serve", help="run the sidecar"))
    run = add(
        "run",
        help="run one agent behind a private proxy, and print what it used",
        usage="%(prog)s [--config PATH] [--label K=V] -- COMMAND...",
    )
    _flag(run, "config", "PATH", _CONFIG, type=Path)
    _add_labels(run)
    run.add_argument("argv", metavar="-- COMMAND", nargs=argparse.REMAINDER, help="the agent, and its arguments")
    check = add("check", help="validate a config")
    check.add_argument("path", metavar="PATH", type=Path, help="a YAML file or a folder of them")
    test = add("test", help="run the scenarios beside a config")
    test.add_argument("path", metavar="PATH", type=Path, help="a config file or folder, or a file of scenarios")
    suggest = _add_filters(add("suggest", help="propose limits from recorded or stored trajectories"))
    _flag(suggest, "config", "PATH", f"what the proposal starts from: {_CONFIG}", type=Path)
    suggest.add_argument("files", metavar="FILE", nargs="*", help=f"{_RECORDINGS}. With none, those at --admin")
    schema = add("schema", help="print the config's JSON Schema, for editors")
    schema.add_argument("--markdown", action="store_true", help="print the reference of every key instead")
    _add_replay_flags(add("replay", help="say what a policy would have done to recorded trajectories"))
    _add_admin(add("status", help="show which config a running sidecar has; exit 1 if its files are broken"))
    _add_list_flags(add("list", help="list the trajectories of a running sidecar"))
    show = _add_id(add("show", help="show one trajectory as a timeline"))
    show.add_argument("--json", action="store_true", help="print JSON")
    stop = _add_id(add("stop", help="stop a trajectory, and cut its calls in flight"))
    stop.add_argument("--note", metavar="TEXT", help="why; the agent's error and the log will say it")
    _add_id(add("resume", help="lift a stop, and grant each limit afresh"))
    _add_filters(add("export", help="print trajectories as JSON Lines that replay reads"))
    _add_spend_flags(add("spend", help="show the spend ledger of a running sidecar"))
    demo = add("demo", help="show a stuck agent being stopped; needs no key and no network")
    demo.add_argument("--serve", action="store_true", help="leave the dashboard running, with data")
    _flag(demo, "admin", "HOST:PORT", "where the dashboard is, with --serve", _ADMIN, type=_address)
    return parser


def main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = _parser()
    arguments = parser.parse_args()
    if arguments.command == "serve":
        try:
            inherited = [labels.one(text) for text in os.environ.get("RUNBRAKE_LABEL", "").split(",") if text.strip()]
        except argparse.ArgumentTypeError as error:
            parser.error(f"RUNBRAKE_LABEL: {error}")
        arguments.label = dict((arguments.labels_file or []) + inherited + (arguments.label or []))
    try:
        return int(import_module(f"runbrake.cli.{_MODULES.get(arguments.command, arguments.command)}").run(arguments))
    except ApiError as error:
        print(f"runbrake: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
