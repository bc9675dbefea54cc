"""Reads a config as it was written, and writes values as YAML that reads back the same."""

import math
import re
from pathlib import Path
from typing import Any

import yaml

from runbrake.config import extends, templates
from runbrake.config.load import as_written
from runbrake.config.values import may_be_secret

MAX_KEY = 1024
"""The longest key that YAML allows, counted as it is written."""
_NEEDS_NO_QUOTES = re.compile(r"(?!(?i:null)$)\w[\w.-]*", re.ASCII)


def settings(path: Path) -> dict[str, Any]:
    """Return the settings of a config that loads, with its files joined and `extends` resolved.

    The result is meant to be printed, so a key that was written out in `headers` or in a hook becomes a variable.
    """
    root = as_written(path)
    root.entries["policies"].value = extends.resolve(root.items_at("policies"), [])
    found: dict[str, Any] = {key: node.plain() for key, node in root.entries.items()}
    for name, upstream in found.get("upstreams", {}).items():
        for header, value in upstream.get("headers", {}).items():
            if may_be_secret(header) and not templates.REFERENCE.search(value):
                variable = re.sub(r"\W", "_", f"UPSTREAM_{name}_{header}").upper()
                upstream["headers"][header] = f"${{{variable}}}"
    for place, hook in enumerate(found.get("notify", ()), 1):
        for key in ("url", "secret"):
            if key in hook and not templates.REFERENCE.fullmatch(hook[key].strip()):
                hook[key] = f"${{HOOK_{place}_{key.upper()}}}"
    return found


def unresolved_policies(path: Path) -> dict[str, Any]:
    """Return the policies of a config that loads, by name, each with only the settings that it writes itself."""
    return {node.text_at("name") or "": node.plain() for node in as_written(path).items_at("policies")}


def inline(value: object) -> str:
    """Write a value as YAML on one line, in printable ASCII."""
    if isinstance(value, dict):
        entries = [f"{inline(key)}: {inline(part)}" for key, part in value.items()]
        return "{" + ", ".join(entries) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(inline, value)) + "]"
    text = str(value)
    if _NEEDS_NO_QUOTES.fullmatch(text):
        return text
    return yaml.safe_dump(text, default_style='"', width=math.inf).strip()


def literal(name: str) -> str:
    """Return the glob that matches only this name."""
    return re.sub(r"[*?[]", r"[\g<0>]", name)
