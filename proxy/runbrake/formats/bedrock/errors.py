"""Bedrock's errors, on any of its routes. An AWS SDK chooses the exception to raise by the error's type."""

from collections.abc import Mapping

from runbrake.formats.documents import Json, as_text
from runbrake.formats.framing import eventstream

TYPE_HEADER = "x-amzn-ErrorType"

_TYPES = {
    401: "AccessDeniedException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    429: "ThrottlingException",
    502: "ServiceUnavailableException",
    503: "ServiceUnavailableException",
    504: "ModelTimeoutException",
}
# A client knows only a few types within a stream.
_IN_A_STREAM = {
    "InternalServerException": "internalServerException",
    "ModelErrorException": "modelStreamErrorException",
    "ModelNotReadyException": "serviceUnavailableException",
    "ModelTimeoutException": "modelStreamErrorException",
    "ServiceUnavailableException": "serviceUnavailableException",
    "ThrottlingException": "throttlingException",
}


def _type_of(status: int) -> str:
    return _TYPES.get(status, "InternalServerException" if status >= 500 else "ValidationException")


def document(message: str, status: int, details: Json) -> Json:
    return {"__type": _type_of(status), "message": message, "runbrake": details}


def headers(error: Json) -> dict[str, str]:
    return {TYPE_HEADER: error["__type"]}


def from_upstream(status: int, head: Mapping[str, str], body: Json) -> Json | None:
    """Return the upstream's own error as a document that has its type, or None if the body is no error."""
    message = as_text(body.get("message") or body.get("Message"))
    if not message:
        return None
    # The header has a namespace after the type.
    stated = head.get(TYPE_HEADER, "").partition(":")[0]
    return {"__type": stated or _type_of(status), "message": message}


def frame(error: Json) -> bytes:
    """Encode an error for a stream that has begun."""
    name = _IN_A_STREAM.get(as_text(error.get("__type")), "validationException")
    return eventstream.encode_exception({key: value for key, value in error.items() if key != "__type"}, name)
