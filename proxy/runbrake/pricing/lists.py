"""Keeps the price lists that this process has loaded, and says how old they are.

A list is large and slow to load, so none is loaded, or even imported, before a config names it or a model needs it.
"""

import asyncio
import re
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from runbrake import heap
from runbrake.bounded import BoundedMap
from runbrake.config.load import version_of

if TYPE_CHECKING:
    from runbrake.pricing.price_list import PriceList

DATES = {(0, 4, 0): "2026-12-08", (0, 4, 1): "2026-12-18"}
"""The day of the latest change that the notes in each release of genai-prices mention. It has no date of its own."""
MAX_FILES = 4
"""A config names one file. Requests that began under an earlier config may still need another."""


class PriceFile(NamedTuple):
    prices: "PriceList"
    written_at: float
    version: object
    """What `version_of` gave before it was read."""


_built_in: list["PriceList"] = []
"""It is empty until the list is loaded."""
_files: BoundedMap[str, PriceFile] = BoundedMap(MAX_FILES)


def is_loaded(path: str | None) -> bool:
    """Here and below, `path` is a config's `price_list`, and None stands for the built-in list."""
    if path is None:
        return bool(_built_in)
    return path in _files


def get(path: str | None) -> "PriceList":
    """Return a list, and load it first if need be."""
    if not is_loaded(path):
        load(path)
    if path is None:
        return _built_in[0]
    return _files[path].prices


def load(path: str | None) -> None:
    """Load a list afresh. For a bad file, raise ConfigError and keep its last good version."""
    if path is None:
        from runbrake.pricing import price_list

        _built_in[:] = [price_list.built_in()]
        return
    from runbrake.pricing import price_file

    version = version_of(Path(path))
    prices, written_at = price_file.read(Path(path))
    _files.put(path, PriceFile(prices, written_at, version))


async def load_in_a_thread(path: str | None) -> None:
    """Streams go on flowing meanwhile."""
    await asyncio.to_thread(load, path)
    await asyncio.to_thread(heap.trim)


def loaded_version(path: str) -> object:
    return _files[path].version


def describe(path: str | None) -> dict[str, object]:
    """Say which prices are in force, and of which day they are."""
    version, date = _release()
    shown: dict[str, object] = {"date": date, "file": path, "built_in": {"version": version, "date": date}}
    if path and path in _files:
        shown["date"] = datetime.fromtimestamp(_files[path].written_at, UTC).date().isoformat()
    return shown


@cache
def _release() -> tuple[str, str]:
    """A release that is not in DATES is at least as new as the one before it."""
    from importlib import metadata

    version = metadata.version("genai-prices")
    numbers = tuple(map(int, re.findall(r"\d+", version)))
    earlier = [date for release, date in DATES.items() if release <= numbers]
    return version, max(earlier, default=min(DATES.values()))
