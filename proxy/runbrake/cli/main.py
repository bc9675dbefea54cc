"""Reads the command line."""

import argparse
import os
import re
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from runbrake import __version__

_NAME = r"[A-Za-z0-9][A-Za-z0-9._/-]{0,127}"


def _address(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[(.+)\]|([^:]+)):(\d{1,5})", text.strip())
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


def _add_serve_flags(serve: argparse.ArgumentParser) -> None:
    def flag(name: str, metavar: str, meaning: str, default: str | None = None, **options: Any) -> None:
        variable = f"RUNBRAKE_{name.upper().replace('-', '_')}"
        shown = f"{meaning} [{variable}{f', default {default}' if default else ''}]"
        serve.add_argument(
            f"--{name}", metavar=metavar, help=shown, default=os.environ.get(variable) or default, **options
        )

    flag("config", "PATH", "a YAML file or a folder of them; without it, the built-in config", type=Path)
    flag("listen", "HOST:PORT", "where agents connect", "127.0.0.1:4100", type=_address)
    flag("admin", "HOST:PORT", "probes, metrics and the API", "127.0.0.1:4101", type=_address)
    flag("store", "URL", "sqlite:///ABSOLUTE/PATH or memory://; without it, a SQLite file in your state folder")
    flag("tenant", "NAME", "a namespace for trajectory ids", "default", type=_tenant)
    meaning = "a label for policies to match; may be repeated [RUNBRAKE_LABEL, with commas between]"
    serve.add_argument("--label", metavar="K=V", action="append", type=_label, help=meaning)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="runbrake", description="A sidecar proxy that bounds an unmodified agent.")
    parser.add_argument("--version", action="version", version=f"runbrake {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    _add_serve_flags(commands.add_parser("serve", help="run the sidecar"))
    check = commands.add_parser("check", help="validate a config")
    check.add_argument("path", metavar="PATH", type=Path, help="a YAML file or a folder of them")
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
