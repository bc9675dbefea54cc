"""Reads the times, counts and costs that logs write in several ways."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from runbrake.core.types import MAX_NAME, Usage, clean
from runbrake.formats.documents import Json, as_count, as_object, as_objects, as_text, loads

_LATEST = 10**11
"""As seconds, this is thousands of years away. So a larger number is in a smaller unit."""
_FRACTIONS_OF_A_SECOND = (1, 10**3, 10**6, 10**9)


def seconds(value: object) -> float:
    """Return the Unix time of an ISO 8601 text or of a number, or 0 if it is neither. A time with no zone is UTC."""
    if not isinstance(value, int | float | str):
        return 0
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return _from_iso(str(value))
    return next((number / unit for unit in _FRACTIONS_OF_A_SECOND if 0 < number / unit < _LATEST), 0)


def _from_iso(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return 0
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def parsed(value: object) -> object:
    """Parse a structure that was logged as JSON text. A limit on its length may have cut it, and it then stays text."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError):
            return loads(value)
    return value


def name(value: object) -> str:
    """Return an id or a model's name, short and safe to store."""
    return clean(as_text(value)[: 2 * MAX_NAME])


def whole_number(value: object) -> object:
    """OTLP/JSON writes a 64-bit integer as text, and so do the exports of some databases."""
    if isinstance(value, str) and len(value) <= 20 and value.removeprefix("-").isdecimal():
        return int(value)
    return value


def counts(written: object, depth: int = 3) -> Json:
    """Return an object of counts, with those that were written as text turned into numbers."""
    found: Json = {}
    for key, value in as_object(written).items():
        found[key] = counts(value, depth - 1) if depth and isinstance(value, dict) else whole_number(value)
    return found


def count(holder: Json, keys: Sequence[str]) -> int:
    """Read a count for which writers have different names."""
    return max(as_count(holder.get(key)) for key in keys)


def usage(input: int, output: int, cache_read: int, cache_write: int, reasoning: int) -> Usage | None:
    """Build the usage from a format whose input should include the cache, or return None if it has no counts."""
    # Some writers pass on Anthropic's count, which leaves the cache out. That shows when the parts exceed the whole.
    if cache_read + cache_write > input:
        input += cache_read + cache_write
    if reasoning > output:
        output += reasoning
    if not input and not output:
        return None
    return Usage(input, output, cache_read, cache_write, reasoning=reasoning)


def tool_names(definitions: object) -> frozenset[str] | None:
    """Return the names of the tools on offer, or None if the definitions do not show them all."""
    names = set()
    for tool in as_objects(definitions):
        if tool.get("type") not in (None, "function", "custom"):
            return None
        names.add(as_text((as_object(tool.get("function")) or tool).get("name")))
    if not names or "" in names:
        return None
    return frozenset(names)
