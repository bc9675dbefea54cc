"""Reads a call of a function or a custom tool, which both of OpenAI's formats write alike."""

from functools import lru_cache

from runbrake.core.types import Call
from runbrake.formats import bulk, large_arguments
from runbrake.formats.documents import Json, as_text, canonical, canonical_text

_MAX_CACHED = 256
_LONGEST_CACHED = 2048


def read(call_id: object, function: Json) -> Call:
    identifier = as_text(call_id)
    name = as_text(function.get("name"))
    arguments = function.get("arguments", function.get("input"))
    # Some servers send an object in place of text.
    if not isinstance(arguments, str):
        return Call(identifier, name, canonical(arguments or {}))
    is_custom = "arguments" not in function
    if len(arguments) >= bulk.MAX_VALUES and not is_custom:
        encoded = arguments.encode("utf-8", "surrogatepass")
        if bulk.has_many_values(encoded):
            return Call(identifier, name, bulk.summary(encoded), large_arguments.in_text(encoded))
    if len(identifier) + len(name) + len(arguments) > _LONGEST_CACHED:
        return _from_text(identifier, name, arguments, is_custom)
    return _from_recent_text(identifier, name, arguments, is_custom)


def _from_text(call_id: str, name: str, arguments: str, is_custom: bool) -> Call:
    # The normal form has only the last value of a repeated key.
    return Call(call_id, name, canonical_text(arguments), (arguments,), "text" if is_custom else "json")


# A call is read when it is judged, when it is delivered and when it comes back, and is parsed and hashed only once.
_from_recent_text = lru_cache(maxsize=_MAX_CACHED)(_from_text)
