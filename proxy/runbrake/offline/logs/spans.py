"""Reads OpenTelemetry spans from OTLP/JSON, and from the JSON that the Python SDK's console exporter prints."""

from collections.abc import Iterator
from typing import NamedTuple

from runbrake.formats.documents import Json, as_object, as_objects
from runbrake.offline.logs import fields

_DETAILS = "gen_ai.client.inference.operation.details"
"""An event that may hold a model call's content, in place of its span."""
_ERROR_CODES = (2, "2", "STATUS_CODE_ERROR", "ERROR")


class Span(NamedTuple):
    trace: str
    id: str
    parent: str
    start: float
    end: float
    failed: bool
    attributes: Json


def holds_spans(document: Json) -> bool:
    if "resourceSpans" in document or "resource_spans" in document:
        return True
    # A run may carry the ids of the span in which it was made.
    if "messages" in document:
        return False
    if "gen_ai.operation.name" in _attributes(document.get("attributes")) and "name" in document:
        return True
    ids = as_object(document.get("context")) or document
    return "attributes" in document and bool(_field(ids, "traceId", "trace_id") and _field(ids, "spanId", "span_id"))


def spans_in(document: Json) -> Iterator[Span]:
    if "attributes" in document:
        yield _span(document)
    for resource in as_objects(_field(document, "resourceSpans", "resource_spans")):
        for scope in as_objects(_field(resource, "scopeSpans", "scope_spans")):
            yield from map(_span, as_objects(scope.get("spans")))


def _field(holder: Json, *names: str) -> object:
    return next((holder[name] for name in names if holder.get(name)), None)


def _span(span: Json) -> Span:
    attributes = _attributes(span.get("attributes"))
    for event in as_objects(span.get("events")):
        if event.get("name") == _DETAILS:
            attributes = _attributes(event.get("attributes")) | attributes
    ids = as_object(span.get("context")) or span
    status = _field(as_object(span.get("status")), "code", "status_code")
    return Span(
        _id(_field(ids, "traceId", "trace_id")),
        _id(_field(ids, "spanId", "span_id")),
        _id(_field(span, "parentSpanId", "parent_span_id", "parent_id")),
        _time(span, "start"),
        _time(span, "end"),
        status in _ERROR_CODES or bool(attributes.get("error.type")),
        attributes,
    )


def _time(span: Json, which: str) -> float:
    nanoseconds = fields.whole_number(_field(span, f"{which}TimeUnixNano", f"{which}_time_unix_nano"))
    if isinstance(nanoseconds, int | float) and 0 < nanoseconds < 2**64:
        return nanoseconds / 10**9
    return fields.seconds(span.get(f"{which}_time"))


def _id(value: object) -> str:
    return fields.name(value).removeprefix("0x")


def _attributes(written: object) -> Json:
    if isinstance(written, dict):
        return written
    return {str(pair.get("key")): _value(as_object(pair.get("value"))) for pair in as_objects(written)}


def _value(typed: Json) -> object:
    """Unwrap OTLP's `AnyValue`, an object whose one key names the type."""
    kind, value = next(iter(typed.items()), ("", None))
    if kind.startswith("array"):
        return [_value(item) for item in as_objects(as_object(value).get("values"))]
    if kind.startswith("kvlist"):
        return _attributes(as_objects(as_object(value).get("values")))
    if kind.startswith("int"):
        return fields.whole_number(value)
    return value
