"""The body of a metered request, in any format: checked, read a field at a time, and changed.

A limit holds only if runbrake reads a request as the server will. So a body that servers could read in several ways,
in a field that bears on a limit, is refused.
"""

import math
from collections.abc import Collection

from runbrake.core.faults import Cause, Fault
from runbrake.formats import bulk
from runbrake.formats.documents import (
    Raw,
    as_object,
    as_text,
    first_byte,
    join_object,
    loads,
    repeated_key,
    split_list,
    split_object,
)
from runbrake.formats.memos import MEMOS, Memo

MAX_CAP = 10**9
_KEYS_THAT_MATTER = {
    *("model", "stream", "stream_options", "messages", "input", "contents", "tools", "functions", "n"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "background", "conversation", "service_tier"),
}
_GEMINI_CONFIG = {"generationConfig", "generation_config"}


class Body:
    """A metered request. Its fields stay encoded until they are asked for, since the history may be very long."""

    def __init__(self, data: bytes, default_model: str = "", stream: bool = False, overrides: bool = False) -> None:
        """Check the body. The other arguments come from the path, which may name a model and ask for a stream.

        With `overrides`, the path's model counts even if the body names another.
        """
        self.data = data
        self.memo: Memo | None = None
        """What a long history leaves for the next request of its conversation."""
        self._rest = data
        self._counted: set[str] = set()
        self._values = 0
        self.is_large = len(data) > 2 * bulk.MAX_MODEL_VALUES
        """It may have too many values to parse. A value takes at least two bytes, with its comma."""
        split = MEMOS.split(data)
        if split:
            self.fields, self.memo, self._rest = split
        elif self.is_large and not bulk.can_be_split(data) and bulk.is_too_much_for_a_model(data):
            # It would be parsed whole, to be split or to be told what is wrong with it.
            flaws = "a mistake, too deep a nesting, NaN, a key twice or over 1,000 keys"
            raise Fault(Cause.BAD_REQUEST, f"the body has {flaws}, and too many values to say which")
        else:
            self.fields = split_checked("", data)
        _check_spelling(self.fields)

        own_model = "" if overrides else as_text(self.get("model"))
        self.model = (own_model or default_model).removeprefix("models/")
        if not self.model:
            raise Fault(Cause.BAD_REQUEST, "`model` must be a model's name")

        asks_for_stream = self.get("stream")
        if not isinstance(asks_for_stream, bool | None):
            raise Fault(Cause.BAD_REQUEST, "`stream` must be true or false")
        self.stream = stream or bool(asks_for_stream)

        # The first byte tells a list, or `null`, without parsing what may be hundreds of schemas.
        # Gemini also takes one object in place of a list of one.
        is_gemini = "contents" in self.fields and self.fields.keys().isdisjoint(("messages", "input"))
        if first_byte(self.fields.get("tools", b"null")) not in (b"[n{" if is_gemini else b"[n"):
            raise Fault(Cause.BAD_REQUEST, "`tools` must be a list")

    def get(self, key: str) -> object:
        """Parse one field. A missing field is None."""
        if key not in self.fields:
            return None
        if self.is_large:
            self.will_parse(f"`{key}`", self.fields[key])
        try:
            return loads(self.fields[key])
        except ValueError as error:
            raise Fault(Cause.BAD_REQUEST, f"`{key}` is not valid JSON: {error}") from None

    def will_parse(self, name: str, part: Raw) -> None:
        """Count a part of a large body, and refuse it if too many values would then have been parsed."""
        if name not in self._counted:
            self.count(name, bulk.count_values(part, bulk.MAX_MODEL_VALUES))

    def count(self, name: str, values: int) -> None:
        if name in self._counted:
            return
        if self._values + values > bulk.MAX_MODEL_VALUES:
            raise _too_many_values(name)
        self._counted.add(name)
        self._values += values

    def items_of(self, key: str) -> list[Raw]:
        """Split a field into its items, each still encoded. Raise ValueError if it is not a list."""
        memo = self.memo_of(key)
        if memo:
            return list(memo.entries)
        listed = self.fields.get(key, b"null")
        if self.is_large and bulk.is_too_much_for_a_model(listed) and not bulk.has_few_objects(listed):
            raise _too_many_values(f"`{key}`")
        return split_list(listed)

    def memo_of(self, key: str) -> Memo | None:
        """Return the memo if it is of this field. A body may also have a list under another format's key."""
        if self.memo and self.memo.name == key:
            return self.memo
        return None

    def holds(self, word: bytes) -> bool:
        """Tell whether a key or a string stands anywhere in the encoded body. Only what is new need be searched."""
        if word in self._rest:
            return True
        if not self.memo:
            return False
        if word not in self.memo.absent_before and word in self.data:
            return True
        self.memo.absent.add(word)
        return False

    def cap(self, key: str) -> int | None:
        """Read a field as a cap on output tokens."""
        return read_cap(key, self.get(key))

    def end_user_fields(self) -> tuple[object, ...]:
        """Return each field in which the request may say whom it is for."""
        return self.get("user"), self.get("safety_identifier"), as_object(self.get("metadata")).get("user_id")

    def only(self, keys: Collection[str], changes: dict[str, Raw]) -> bytes:
        """Encode the changed body with none but these fields."""
        return join_object({key: value for key, value in (self.fields | changes).items() if key in keys})

    def changed(self, changes: dict[str, Raw]) -> bytes:
        """Encode the changed body. With no changes, return the very bytes that came."""
        if not changes:
            return self.data
        return join_object(self.fields | changes)


def split_checked(key: str, data: bytes) -> dict[str, Raw]:
    """Split the object under `key`, or with no key the body, and refuse it if it has a key twice."""
    subject = f"`{key}`" if key else "the body"
    try:
        fields = split_object(data)
        repeated = repeated_key(data, fields)
    except (ValueError, RecursionError) as error:
        raise Fault(Cause.BAD_REQUEST, f"{subject} is not a JSON object: {error}") from None
    if repeated is not None:
        raise Fault(Cause.BAD_REQUEST, f"{subject} has the key {repeated[:40]!a} twice")
    return fields


def _too_many_values(name: str) -> Fault:
    problem = f"runbrake reads at most {bulk.MAX_MODEL_VALUES:,} JSON values of a request, and would pass that with"
    return Fault(Cause.TOO_LARGE, f"{problem} {name}; send such data as a file")


def _check_spelling(fields: Collection[str]) -> None:
    """Refuse a key in another letter case. Some servers would act on it, and we would not have seen it."""
    for key in fields:
        if key not in _KEYS_THAT_MATTER and key.casefold() in _KEYS_THAT_MATTER:
            raise Fault(Cause.BAD_REQUEST, f"the key {key[:40]!a} must be in lower case")
    if _GEMINI_CONFIG.issubset(fields):
        raise Fault(Cause.BAD_REQUEST, "the body has both `generationConfig` and `generation_config`")


def read_cap(key: str, value: object) -> int | None:
    """Return a cap on output tokens, or None if there is none. Some servers take a negative cap for none."""
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float) or value % 1:
        raise _not_a_whole_number(key)
    if value < 0:
        return None
    return int(min(value, MAX_CAP))


def read_choices(key: str, value: object) -> int:
    """Return how many replies the request asks for. Many servers take a number in quotes for that number."""
    if not value:
        return 1
    if not isinstance(value, int | float | str):
        raise _not_a_whole_number(key)
    try:
        choices = math.ceil(float(value))
    except (ValueError, OverflowError):
        raise _not_a_whole_number(key) from None
    return max(1, min(choices, MAX_CAP))


def _not_a_whole_number(key: str) -> Fault:
    return Fault(Cause.BAD_REQUEST, f"`{key}` must be a whole number")
