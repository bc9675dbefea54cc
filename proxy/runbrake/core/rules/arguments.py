"""Reads a call's arguments for the conditions of `rules`, within bounds. What cannot be read is None throughout."""

import json
import re
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import jmespath
from jmespath.parser import ParsedResult

from runbrake.config.conditions import Value
from runbrake.core.types import Call

MAX_CHARACTERS = 2**23
"""The most text that one condition is tried on."""
MAX_ITEMS = 10_000
"""The most items that one condition is tried on."""
MAX_PARTS = 100_000
"""The most values in arguments that JMESPath is run on. A plain path such as `a.b` has no such bound."""
MAX_WORK = 2**25
"""The most characters that all conditions together are tried on. A call blocks other requests while it is judged."""
WORK_OF_A_VALUE = 128
"""Each value that a condition or JMESPath visits counts as so many characters, since it takes about as long."""
_MAX_COMPILED = 1024
_PLAIN_PATH = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)
_MEANT_AS_AN_OBJECT = re.compile(r"""[\s`(\[]*+(json\s*+)?\{\s*+["']""")
_compiled = lru_cache(_MAX_COMPILED)(jmespath.compile)


class _Picked(NamedTuple):
    values: list[Value] | None
    work: int = 0
    """What one condition on them counts towards `MAX_WORK`."""


_UNREADABLE = _Picked(None)


class Reading:
    """One way to read a call's arguments: an object, or a text that stands for every argument."""

    def __init__(self, document: dict[str, Any] | str) -> None:
        self._document = document
        self._found: dict[str, _Picked] = {}
        self._work_left = MAX_WORK

    def values(self, expression: str) -> list[Value] | None:
        """Return the value that an expression picks or, if that is a list, its items. An absent one gives none.

        The caller is taken to try one condition on them, which counts towards `MAX_WORK`.
        """
        if expression not in self._found:
            try:
                self._found[expression] = _items(self._pick(expression))
            except (ValueError, TypeError, ArithmeticError, RecursionError):
                # JMESPath's own errors are ValueErrors, and it lets the others through, as in `'a' > 1`.
                self._found[expression] = _UNREADABLE
        values, work = self._found[expression]
        if not self._spend(work):
            return None
        return values

    def _spend(self, work: int) -> bool:
        if work > self._work_left:
            return False
        self._work_left -= work
        return True

    def _pick(self, expression: str) -> object:
        found: object = self._document
        if isinstance(found, str):
            return found
        if not _PLAIN_PATH.fullmatch(expression):
            return self._search(_compiled(expression))
        for key in expression.split("."):
            found = found.get(key) if isinstance(found, dict) else None
        return found

    def _search(self, expression: ParsedResult) -> object:
        if self._parts > MAX_PARTS or not self._spend(self._parts * WORK_OF_A_VALUE):
            raise ValueError("too many values")
        return expression.search(self._document)

    @cached_property
    def _parts(self) -> int:
        """How many values the arguments have. The count stops once it is past `MAX_PARTS`."""
        pending: list[object] = [self._document]
        count = 0
        while pending and count <= MAX_PARTS:
            part = pending.pop()
            if isinstance(part, dict | list):
                count += len(part)
                pending += part.values() if isinstance(part, dict) else part
        return count


def without_brackets(expression: str) -> str | None:
    """Return `to` for `to[]`, and None for any other kind of expression."""
    path = expression.removesuffix("[]")
    if path != expression and _PLAIN_PATH.fullmatch(path):
        return path
    return None


def of(call: Call) -> list[Reading] | None:
    """Return each way in which the tool may read the call's arguments."""
    texts = (call.arguments,) if call.sent is None else call.sent
    readings = []
    for text in texts:
        document = _document(text, call.form == "text")
        if document is None:
            return None
        readings.append(Reading(document))
    return readings or None


def read_object(text: str) -> dict[str, Any] | None:
    """Parse a JSON object. One that gives a key two values cannot be read, since tools differ on which counts."""
    try:
        document = _decode(text.strip() or "{}")
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) else None


def _document(text: str, may_be_text: bool) -> dict[str, Any] | str | None:
    document = read_object(text)
    if document is None and may_be_text and not _MEANT_AS_AN_OBJECT.match(text):
        return text
    return document


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs) and any(found[key] != value for key, value in pairs):
        raise ValueError("a key has two values")
    return found


_decode = json.JSONDecoder(object_pairs_hook=_object).decode


def _items(found: object) -> _Picked:
    if found is None:
        return _Picked([])
    items = []
    pending = [found]
    room = MAX_ITEMS
    while pending:
        item = pending.pop()
        if not isinstance(item, list):
            items.append(Value(item))
            continue
        room -= len(item)
        if room < 0:
            return _UNREADABLE
        pending += item
    characters = sum(len(item.text) for item in items)
    if characters > MAX_CHARACTERS:
        return _UNREADABLE
    return _Picked(items, characters + len(items) * WORK_OF_A_VALUE)
