"""What `rules` take for the arguments of a call to an HTTP tool: its body, with its query."""

import json
import re
from typing import Any
from urllib.parse import parse_qsl, unquote_plus

from runbrake.core.rules.arguments import MAX_PARTS, read_object
from runbrake.formats import bulk, large_arguments
from runbrake.formats.documents import Json, canonical

_STARTS_AS_JSON = re.compile(rb"\s*+[{\[]")
_FIELD = re.compile(rb"(?=[^&])([^&=]*+)=?([^&]*+)")
_MAX_FIELDS_OF_A_LARGE_FORM = 1000


def of(query: str, body: str, is_a_form: bool) -> tuple[str, ...]:
    """Return the arguments as JSON, once for each way in which a server may read them. See `Call.sent`."""
    if not query and not is_a_form:
        return (body,)
    return _merged([_fields(query), *_readings_of(body, is_a_form)])


def is_large(body: bytes, is_a_form: bool) -> bool:
    """Say whether the body must be skimmed. Decoding a form makes an object of each field and of each escape."""
    if len(body) < bulk.MAX_VALUES:
        return False
    if len(body) > bulk.MAX_TEXT_BYTES or (is_a_form and _pieces_in(body) >= bulk.MAX_VALUES):
        return True
    return _STARTS_AS_JSON.match(body) is not None and bulk.has_many_values(body)


def _pieces_in(form: bytes) -> int:
    return form.count(b"&") + form.count(b"%")


def skim(body: bytes, is_a_form: bool) -> tuple[str, object]:
    """Return a large body's normal form, and its skimmed arguments or None."""
    if not _STARTS_AS_JSON.match(body):
        return bulk.summary(body), _skimmed_form(body) if is_a_form else None
    try:
        document = bulk.skim(body, large_arguments.without_repeats)
        normal = canonical(bulk.summarised(document))
    except (ValueError, RecursionError):
        return bulk.summary(body), None
    # JSON that is labelled a form is also read as fields, by the servers that believe the label.
    if is_a_form and b"&" in body:
        return normal, None
    return normal, document


def of_a_large_body(query: str, skimmed: object) -> tuple[str, ...]:
    return _merged([_fields(query), large_arguments.for_rules(skimmed)])


def _skimmed_form(body: bytes) -> Json | None:
    if body.count(b"&") >= _MAX_FIELDS_OF_A_LARGE_FORM:
        return None
    share = 2 * bulk.MAX_VALUES // (body.count(b"&") + 1)
    values: dict[str, list[object]] = {}
    for field in _FIELD.finditer(body):
        if field.end(1) - field.start(1) > share:
            return None
        value: object = bulk.Bulk(memoryview(body)[field.start(2) : field.end(2)])
        if field.end(2) - field.start(2) <= share:
            value = _unquoted(field[2])
        values.setdefault(_unquoted(field[1]), []).append(value)
    # A field that is left out is text, even if it starts as an object does. In a list it is taken for no object.
    return {key: found if len(found) > 1 or bulk.is_in(found) else found[0] for key, found in values.items()}


def _unquoted(text: bytes) -> str:
    return unquote_plus(text.decode("utf-8", "surrogateescape"))


def _merged(sources: list[Json | None]) -> tuple[str, ...]:
    readable = [source for source in sources if source is not None]
    if len(readable) < len(sources):
        return ()
    merged = {key: value for source in readable for key, value in source.items()}
    # Servers differ on which source wins where two have a key.
    readings = [merged]
    for source in readable:
        if any(value is not merged[key] for key, value in source.items()):
            readings.append(merged | source)
    try:
        return tuple(json.dumps(reading) for reading in readings)
    except RecursionError:
        return ()


def _readings_of(body: str, is_a_form: bool) -> list[dict[str, Any] | None]:
    if not is_a_form:
        return [read_object(body)]
    if not body.lstrip().startswith(("{", "[")):
        return [_fields(body)]
    # `curl -d` labels JSON as a form, and many servers read it as JSON all the same. The others find a field after
    # each `&` in it.
    return [_fields(body.partition("&")[2]), read_object(body)]


def _fields(form: str) -> dict[str, Any] | None:
    try:
        pairs = parse_qsl(form, keep_blank_values=True, max_num_fields=MAX_PARTS)
    except ValueError:
        return None
    values: dict[str, list[str]] = {}
    for key, value in pairs:
        values.setdefault(key, []).append(value)
    return {key: found[0] if len(found) == 1 else found for key, found in values.items()}
