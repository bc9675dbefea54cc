"""Strict reading of a model's reply, for when a limit depends on the calls in it.

Elsewhere a value of the wrong shape is skipped. That is not safe for calls, because a client more lenient than
runbrake would run one that nobody judged. So what clients could read in several ways is rewritten to have one
meaning, and what cannot be read at all is a Fault. This module does the part that all formats share; each format
adds the places in which its clients look for calls.
"""

import json
import re
from typing import Any

from runbrake.core.faults import Cause, Fault
from runbrake.formats.documents import Json, as_text, dumps, loads_object
from runbrake.formats.framing import sse
from runbrake.formats.framing.eventstream import Frame

# This tells a document, or a piece of one, from a word such as `[DONE]` or `ping`.
_JSON = re.compile(rb'[{"]')
# This finds a name, a built-in tool's call, or an escape that could spell either. Most events have none.
_CALL = re.compile(rb'"name"|_call"|\\u00[5-7]')
_ESCAPED_COLON = re.compile(rb"\\u003[aA]")


def unreadable(what: str) -> Fault:
    """Return the error for a reply that cannot be judged. `what` never quotes the reply, which may hold the call."""
    return Fault(Cause.UPSTREAM_FAILED, f"the upstream's reply has {what}, so its tool calls cannot be judged")


def stray_call() -> Fault:
    """Return the error for a call that stands where runbrake could not take it out again."""
    return unreadable("a call in an unexpected place")


def object_at(holder: Json, key: str) -> Json:
    """Return the object under `key`. An empty value of any type counts as an empty object."""
    value = holder.get(key) or {}
    if not isinstance(value, dict):
        raise unreadable(f"a `{key}` that is not an object")
    return value


def objects_at(holder: Json, key: str) -> list[Json]:
    """Return the objects in the list under `key`. An empty value of any type counts as an empty list."""
    value = holder.get(key) or []
    if not isinstance(value, list):
        raise _no_list_of_objects(key)
    objects = []
    for item in value:
        if isinstance(item, dict):
            objects.append(item)
        elif item:
            raise _no_list_of_objects(key)
    return objects


def _no_list_of_objects(key: str) -> Fault:
    return unreadable(f"a `{key}` that is not a list of objects")


def name_of(call: Json) -> str:
    """Return the name in a call, which must be text: JavaScript would find a tool under `["name"]` too."""
    name = call.get("name")
    if name is not None and not isinstance(name, str):
        raise unreadable("a `name` that is not text")
    return name or ""


def check_type(part: Json) -> None:
    """Refuse a block or an item that may be a call, if its `type` does not say whether it is one."""
    kind = part.get("type")
    if not isinstance(kind, str | None) or (not kind and part.get("name")):
        raise unreadable("a `type` that is not text")


def read_body(data: bytes) -> tuple[bytes, Json]:
    """Return a whole reply as the agent must be given it, and the document that it holds."""
    # Python's clients also read UTF-16 and skip a byte order mark, while others do not.
    repaired = data.decode(json.detect_encoding(data), "replace").encode()
    document, is_ambiguous = _read_document(repaired, was_repaired=repaired != data)
    if is_ambiguous:
        return dumps(document), document
    return repaired, document


def read_event(event: sse.Event) -> tuple[sse.Event, Json | None]:
    """Return an event as the agent must be given it, and its document if it has one."""
    was_repaired = False
    if not event.raw.isascii():
        repaired = event.raw.decode(errors="replace").encode()
        was_repaired = repaired != event.raw
        if was_repaired:
            event = sse.parse(repaired)

    is_simple = event.is_simple
    if not is_simple:
        _check_other_lines(event)
    if not event.data or not _JSON.search(event.data):
        return event, None

    document, is_ambiguous = _read_document(event.data, was_repaired)
    # Some clients join an event's data lines, and others read each line as a document.
    if is_ambiguous or (not is_simple and b"\n" in event.data):
        event = event.replaced(document)
    return event, document


def read_frame(frame: Frame) -> tuple[Frame, Json]:
    """Return a frame of AWS's event stream as the agent must be given it, and its document."""
    data, document = read_body(frame.data)
    if data != frame.data:
        frame = frame.replaced(document)
    return frame, document


def _check_other_lines(event: sse.Event) -> None:
    """Refuse JSON outside `data:`. Gemini's SDK reads such lines, as does any client that expected no stream."""
    for line in event.other_lines():
        # Some gateways put JSON of their own in a comment, which is harmless unless it has a call.
        suspect = _CALL if line.startswith(b":") else _JSON
        if suspect.search(line) and not _is_bare_error(event):
            raise unreadable("JSON outside the data of its events")


def _is_bare_error(event: sse.Event) -> bool:
    """Say whether the event is an error document with no `data:` before it, and with no room for a call."""
    document = loads_object(event.raw) or {}
    others = [value for key, value in document.items() if key != "error"]
    return bool(document.get("error")) and not any(isinstance(value, dict | list) for value in others)


def _read_document(data: bytes, was_repaired: bool) -> tuple[Json, bool]:
    """Return the document, and whether it repeats a key: some clients take the first value, and some the last."""
    document = loads_object(data)
    if document is None:
        raise unreadable("data that is not a JSON object")
    if not was_repaired and not (_CALL.search(data) and _may_repeat_a_key(data, document)):
        return document, False

    repeats_a_key = False

    def inspect(pairs: list[tuple[str, Any]]) -> Json:
        nonlocal repeats_a_key
        fields = dict(pairs)
        if len(fields) < len(pairs):
            repeats_a_key = True
        if was_repaired:
            _check_repair(fields)
        return fields

    try:
        json.loads(data, object_pairs_hook=inspect)
    except (ValueError, RecursionError):
        raise unreadable("data that is not a JSON object") from None
    return document, repeats_a_key


def _may_repeat_a_key(data: bytes, document: Json) -> bool:
    """Look without a second parse. A document has lost the colon of a repeated key, and only an escape can add one."""
    return data.count(b":") != dumps(document).count(b":") or _ESCAPED_COLON.search(data) is not None


def _check_repair(fields: Json) -> None:
    """Refuse a bad byte in the words that say what is a call, and of which tool. In other text it does no harm."""
    words = [*fields, as_text(fields.get("type")), as_text(fields.get("name"))]
    if any("\N{REPLACEMENT CHARACTER}" in word for word in words):
        raise unreadable("a key, a type or a name that is not UTF-8")
