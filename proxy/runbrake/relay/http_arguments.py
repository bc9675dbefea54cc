"""What `rules` take for the arguments of a call to an HTTP tool: its body, with its query."""

import json
from typing import Any
from urllib.parse import parse_qsl

from runbrake.core.rules.arguments import MAX_PARTS, read_object


def of(query: str, body: str, is_a_form: bool) -> tuple[str, ...]:
    """Return the arguments as JSON, once for each way in which a server may read them. See `Call.sent`."""
    if not query and not is_a_form:
        return (body,)
    in_query = _fields(query)
    in_body = _fields(body) if is_a_form else read_object(body)
    if in_query is None or in_body is None:
        return ()
    # Servers differ on which of the two wins where both have a key.
    readings = [in_query | in_body]
    if in_query.keys() & in_body.keys():
        readings.append(in_body | in_query)
    try:
        return tuple(json.dumps(reading) for reading in readings)
    except RecursionError:
        return ()


def _fields(form: str) -> dict[str, Any] | None:
    # `curl -d` labels JSON as a form, and many servers read it as JSON all the same.
    if form.lstrip().startswith(("{", "[")):
        return read_object(form)
    try:
        pairs = parse_qsl(form, keep_blank_values=True, max_num_fields=MAX_PARTS)
    except ValueError:
        return None
    values: dict[str, list[str]] = {}
    for key, value in pairs:
        values.setdefault(key, []).append(value)
    return {key: found[0] if len(found) == 1 else found for key, found in values.items()}
