"""What one entry of a rule's `when` or `unless` asks of one value.

The docstrings of `Condition` and of its fields are part of the reference that users read.
"""

import fnmatch
import json
import re
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from runbrake.config.values import Model, read_signed_number

Fit = bool | None
"""Whether something fits, or None if that cannot be told."""

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
_DIGIT = re.compile(r"\d")
_HALF_A_PAIR = re.compile("[\ud800-\udfff]")


class Value:
    """One value from a call's arguments. Each of its forms is made once, however many rules ask for it."""

    def __init__(self, given: object) -> None:
        self.given = given
        self.text = given if isinstance(given, str) else _as_json(given)

    @cached_property
    def utf8(self) -> bytes:
        try:
            return self.text.encode()
        except UnicodeEncodeError:
            return _HALF_A_PAIR.sub("\ufffd", self.text).encode()

    @cached_property
    def number(self) -> Decimal | None:
        """The value as a number. That is NaN for text such as `$5`, which a tool may well take for one."""
        text = self.text.strip()
        if _GROUPED.fullmatch(text):
            text = text.replace(",", "")
        try:
            return Decimal(text)
        except InvalidOperation:
            return Decimal("NaN") if _DIGIT.search(text) else None


def _as_json(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def _searcher(pattern: str) -> Callable[[bytes], object]:
    # Only a config with a regex pays for loading the library.
    import re2

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    try:
        search: Callable[[bytes], object] = re2.compile(pattern.encode(), options).search
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ValueError(f"not a regular expression in RE2's syntax, which has no look-around: {reason!r}") from None
    return search


def _checked(pattern: str) -> str:
    _searcher(pattern)
    return pattern


class Condition(Model):
    """In place of these keys, write a glob, a number or a boolean. [All keys must fit](rules.md#conditions)."""

    regex: Annotated[str, AfterValidator(_checked)] | None = None
    """It is searched for in the value, in RE2's syntax and in linear time."""
    over: Annotated[Decimal, BeforeValidator(read_signed_number)] | None = None
    """The value is a number above this one."""
    under: Annotated[Decimal, BeforeValidator(read_signed_number)] | None = None
    """The value is a number below this one."""

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("set regex, over or under")
        return self

    @cached_property
    def test(self) -> Callable[[Value], Fit]:
        """A function that says whether a value fits."""
        if self.regex is None:
            return self._is_in_range
        search = _searcher(self.regex)
        if self.over is None and self.under is None:
            return lambda value: search(value.utf8) is not None
        return lambda value: search(value.utf8) is not None and self._is_in_range(value)

    def _is_in_range(self, value: Value) -> Fit:
        number = value.number
        if number is None:
            return False
        if number.is_nan():
            return None
        return (self.over is None or number > self.over) and (self.under is None or number < self.under)


class Plain(Condition):
    """A glob, a number or a boolean. YAML's typing is never used, so the argument's own type says which it is."""

    written: str

    @cached_property
    def test(self) -> Callable[[Value], Fit]:
        # `fnmatch` never goes back past a `*` that it has matched, so its time is linear in the text's length.
        matches = re.compile(fnmatch.translate(self.written)).match
        word = self.written.strip().lower()
        number = Value(self.written).number
        if word in _BOOLEANS:
            return lambda value: _is_the_boolean(value, word) or value.text == self.written
        if number is not None and number.is_finite():
            return lambda value: _is_the_number(value, number)
        return lambda value: matches(value.text) is not None


def _is_the_boolean(value: Value, word: str) -> bool:
    if isinstance(value.given, bool):
        return value.given == _BOOLEANS[word]
    return word in ("true", "false") and value.text.strip().lower() == word


def _is_the_number(value: Value, number: Decimal) -> bool:
    return value.number is not None and value.number.is_finite() and value.number == number


def plain(value: object) -> object:
    """Make a condition of a scalar. A mapping is left for pydantic to validate."""
    if isinstance(value, list):
        raise ValueError(
            "expected a glob, a number, a boolean or a mapping; for one of several, use {regex: '^(a|b)$'}"
        )
    if isinstance(value, str | int | float):
        return Plain(written=str(value))
    return value
