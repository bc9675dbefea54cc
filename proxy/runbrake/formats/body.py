"""The body of a metered request, in any format: checked, read a field at a time, and changed."""

from collections.abc import Collection

from runbrake.core.faults import Cause, Fault
from runbrake.formats.documents import Raw, as_text, join_object, loads, repeated_key, split_object

MAX_CAP = 10**9
_READ = {
    *("model", "stream", "stream_options", "messages", "input", "contents", "tools", "functions", "n"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "background", "conversation", "service_tier"),
}
_GEMINI_CONFIG = {"generationConfig", "generation_config"}


def _check_spelling(fields: Collection[str]) -> None:
    """Some servers read a key in any letter case, and would act on one that we had not seen."""
    for key in fields:
        if key not in _READ and key.casefold() in _READ:
            raise Fault(Cause.BAD_REQUEST, f"the key {key[:40]!a} must be in lower case")
    if _GEMINI_CONFIG.issubset(fields):
        raise Fault(Cause.BAD_REQUEST, "the body has both `generationConfig` and `generation_config`")


class Body:
    """A metered request, parsed no further than needed."""

    def __init__(self, data: bytes, default_model: str = "", stream: bool = False, overrides: bool = False) -> None:
        """The path may name the model, even over the body, and ask for a stream."""
        self.data = data
        try:
            self.fields = split_object(data)
            repeated = repeated_key(data, self.fields)
        except (ValueError, RecursionError) as error:
            raise Fault(Cause.BAD_REQUEST, f"the body is not a JSON object: {error}") from None
        if repeated is not None:
            raise Fault(Cause.BAD_REQUEST, f"the body has the key {repeated[:40]!a} twice")
        _check_spelling(self.fields)
        self.model = (("" if overrides else as_text(self.get("model"))) or default_model).removeprefix("models/")
        if not self.model:
            raise Fault(Cause.BAD_REQUEST, "`model` must be a model's name")
        if not isinstance(self.get("stream"), bool | None):
            raise Fault(Cause.BAD_REQUEST, "`stream` must be true or false")
        self.stream = stream or bool(self.get("stream"))
        if bytes(memoryview(self.fields.get("tools", b"null"))[:1]) not in (b"[", b"n"):
            raise Fault(Cause.BAD_REQUEST, "`tools` must be a list")

    def get(self, key: str) -> object:
        try:
            return loads(self.fields[key]) if key in self.fields else None
        except ValueError as error:
            raise Fault(Cause.BAD_REQUEST, f"`{key}` is not valid JSON: {error}") from None

    def cap(self, key: str) -> int | None:
        return read_cap(key, self.get(key))

    def only(self, keys: Collection[str], changes: dict[str, Raw]) -> bytes:
        return join_object({key: value for key, value in (self.fields | changes).items() if key in keys})

    def changed(self, changes: dict[str, Raw]) -> bytes:
        """With no changes, the very bytes that came."""
        return join_object(self.fields | changes) if changes else self.data


def read_cap(key: str, value: object) -> int | None:
    """Some servers take a negative cap for none."""
    if isinstance(value, bool) or not isinstance(value, int | float | None) or (value or 0) % 1:
        raise Fault(Cause.BAD_REQUEST, f"`{key}` must be a whole number")
    return None if value is None or value < 0 else int(min(value, MAX_CAP))
