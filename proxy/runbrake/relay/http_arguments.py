"""What `rules` take for the arguments of a call to an HTTP tool: its body, with its query."""

import json
from typing import Any
from urllib.parse import parse_qsl

from runbrake.core.rules.arguments import MAX_PARTS, read_object


def of(query: str, body: str, is_a_form: bool) -> tuple[str, ...]:
    """Return the arguments as JSON, once for each way in which a server may read them. See `Call.sent`."""
    if not query and not is_a_form:
        return (body,)
    sources = [_fields(query), *_readings_of(body, is_a_form)]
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
