"""Reads the variables and files that templates refer to. A value may be a key, so no message quotes one."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from runbrake.config.templates import REFERENCE, is_sendable

MAX_SECRET_BYTES = 16 * 1024


class _File(NamedTuple):
    version: tuple[int, int, int] | None = None
    value: str = ""


class References:
    """Each method raises ValueError if a value is missing, or cannot be sent."""

    def __init__(self) -> None:
        self._files: dict[str, _File] = {}

    def fill(self, template: str) -> str:
        return REFERENCE.sub(self.value_of, template)

    def value_of(self, reference: re.Match[str]) -> str:
        if reference["file"]:
            value = self._read(reference["file"].strip())
        else:
            value = os.environ.get(reference["variable"], "").strip()
        if not value:
            raise ValueError(f"{reference[0]} is not set, or is empty")
        if not is_sendable(value):
            raise ValueError(f"{reference[0]} is not one line of printable ASCII")
        return value

    def _read(self, path: str) -> str:
        """Read a file again whenever it changes. While it is missing or empty, as in a swap, the last value stands."""
        known = self._files.get(path, _File())
        try:
            status = os.stat(path)
            version = (status.st_ino, status.st_mtime_ns, status.st_size)
            if version != known.version:
                with Path(path).open("rb") as file:
                    value = file.read(MAX_SECRET_BYTES).decode("utf-8-sig", "replace").strip()
                known = self._files[path] = _File(version, value or known.value)
        except OSError as error:
            if not known.value:
                raise ValueError(f"cannot read {path}: {error.strerror}") from None
        return known.value
