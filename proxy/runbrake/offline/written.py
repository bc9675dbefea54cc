"""A config as it was written, and values as YAML that reads back the same."""

import math
import re
from pathlib import Path
from typing import Any

import yaml

from runbrake.config import extends, templates
from runbrake.config.load import as_written
from runbrake.config.values import may_be_secret

MAX_KEY = 1024
"""YAML's limit, as written."""
_PLAIN = re.compile(r"(?!(?i:null)$)\w[\w.-]*", re.ASCII)


def settings(path: Path) -> dict[str, Any]:
    """Of a config that loads: its files joined, `extends` resolved, and no key that was written out."""
    root = as_written(path)
    root.entries["policies"].value = extends.resolve(root.entries["policies"].items, [])
    found: dict[str, Any] = {key: node.plain() for key, node in root.entries.items()}
    for name, upstream in found.get("upstreams", {}).items():
        for header, value in upstream.get("headers", {}).items():
            if may_be_secret(header) and not templates.REFERENCE.search(value):
                variable = re.sub(r"\W", "_", f"UPSTREAM_{name}_{header}").upper()
                upstream["headers"][header] = f"${{{variable}}}"
    return found


def inline(value: object) -> str:
    """On one line, in printable ASCII."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{inline(key)}: {inline(part)}" for key, part in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(inline, value))}]"
    text = str(value)
    return text if _PLAIN.fullmatch(text) else yaml.safe_dump(text, default_style='"', width=math.inf).strip()


def literal(name: str) -> str:
    """The glob that matches only this name."""
    return re.sub(r"[*?[]", r"[\g<0>]", name)
