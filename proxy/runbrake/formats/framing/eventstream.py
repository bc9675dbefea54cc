"""AWS's event stream. Each frame keeps the bytes that it came in, so that it can be passed on unchanged.

A frame is its length, the length of its headers, a CRC32 of those two, the headers, the payload, and a CRC32 of all
that. botocore can read one, but importing it costs 24 MB.
"""

import struct
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple
from zlib import crc32

from runbrake.core.faults import Cause, Fault
from runbrake.formats.documents import dumps

CONTENT_TYPE = "application/vnd.amazon.eventstream"
MAX_PAYLOAD_BYTES = 24 * 2**20
MAX_HEADER_BYTES = 128 * 2**10
"""These two bounds are the protocol's own."""

_PRELUDE = struct.Struct(">III")
_CRC_BYTES = 4
_FRAMING_BYTES = _PRELUDE.size + _CRC_BYTES
_BYTES, _TEXT = 6, 7
_VALUE_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
"""The size of a header's value, by its type. Bytes and text state their own."""
_LONGEST_USUAL_HEADERS = 256


class Label(NamedTuple):
    """What a frame's headers say of it."""

    name: str
    """The type of the event, or of the exception."""
    is_error: bool


class Frame(NamedTuple):
    raw: bytes
    label: Label
    data: bytes
    """The payload."""

    def with_data(self, value: object) -> bytes:
        """Encode the same frame, with its headers, around another document."""
        return self.with_payload(dumps(value))

    def with_payload(self, payload: bytes) -> bytes:
        headers_end = len(self.raw) - _CRC_BYTES - len(self.data)
        return _pack(self.raw[_PRELUDE.size : headers_end], payload)

    def replaced(self, value: object) -> "Frame":
        """Return the frame that `with_data` encodes."""
        payload = dumps(value)
        return Frame(self.with_payload(payload), self.label, payload)


# Writing


def encode(value: object, name: str) -> bytes:
    """Encode an event of this type."""
    headers = {":event-type": name, ":content-type": "application/json", ":message-type": "event"}
    return _pack(_pack_headers(headers), dumps(value))


def encode_exception(value: object, name: str) -> bytes:
    """Encode a frame that makes a client raise the exception of this type."""
    headers = {":exception-type": name, ":content-type": "application/json", ":message-type": "exception"}
    return _pack(_pack_headers(headers), dumps(value))


def edited(frames: bytes, edit: Callable[[bytes], bytes]) -> bytes:
    """Edit the payload of each of these frames, whose lengths and checksums must then follow."""
    return b"".join(frame.with_payload(edit(frame.data)) for frame in Parser().feed(frames))


def _pack_headers(headers: Mapping[str, str]) -> bytes:
    packed = b""
    for name, text in headers.items():
        value = text.encode()
        packed += bytes([len(name)]) + name.encode() + struct.pack(">BH", _TEXT, len(value)) + value
    return packed


def _pack(headers: bytes, payload: bytes) -> bytes:
    lengths = struct.pack(">II", _FRAMING_BYTES + len(headers) + len(payload), len(headers))
    start = b"".join((lengths, _checksum(lengths), headers, payload))
    return start + _checksum(start)


def _checksum(data: bytes) -> bytes:
    return crc32(data).to_bytes(_CRC_BYTES)


# Reading


def _broken(what: str) -> Fault:
    return Fault(Cause.UPSTREAM_FAILED, f"the upstream's event stream has {what}")


def _read_headers(data: bytes) -> dict[bytes, bytes]:
    headers: dict[bytes, bytes] = {}
    at = 0
    while at < len(data):
        type_at = at + 1 + data[at]
        if type_at >= len(data):
            raise _broken("a header that is cut off")
        name = data[at + 1 : type_at]
        kind = data[type_at]
        start = type_at + 1
        if kind in (_BYTES, _TEXT):
            size = int.from_bytes(data[start : start + 2])
            start += 2
        elif kind in _VALUE_SIZES:
            size = _VALUE_SIZES[kind]
        else:
            raise _broken("a header of an unknown type")
        at = start + size
        if at > len(data):
            raise _broken("a header that is cut off")
        # Some clients would take the first value, and some the last.
        if name in headers:
            raise _broken("a frame with the same header twice")
        headers[name] = data[start:at]
    return headers


def _read_label(data: bytes) -> Label:
    headers = _read_headers(data)
    is_error = headers.get(b":message-type") in (b"exception", b"error")
    name = headers.get(b":exception-type" if is_error else b":event-type", b"")
    return Label(name.decode(errors="replace"), is_error)


# All the events of one type have the same headers.
_read_usual_label = lru_cache(maxsize=32)(_read_label)


def _read_frame(raw: bytes, header_bytes: int) -> Frame:
    if _checksum(raw[:-_CRC_BYTES]) != raw[-_CRC_BYTES:]:
        raise _broken("a frame with a wrong checksum")
    headers_end = _PRELUDE.size + header_bytes
    read_label = _read_usual_label if header_bytes <= _LONGEST_USUAL_HEADERS else _read_label
    return Frame(raw, read_label(raw[_PRELUDE.size : headers_end]), raw[headers_end:-_CRC_BYTES])


class Parser:
    """Cuts a stream into frames, wherever its chunks happen to end. It keeps at most one frame that is not whole."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[Frame]:
        """Return the frames that this chunk completes."""
        buffer = self._buffer
        buffer += chunk
        frames = []
        start = 0
        while len(buffer) - start >= _PRELUDE.size:
            size, header_bytes, checksum = _PRELUDE.unpack_from(buffer, start)
            if crc32(buffer[start : start + _PRELUDE.size - _CRC_BYTES]) != checksum:
                raise _broken("a frame whose length has a wrong checksum")
            payload_bytes = size - header_bytes - _FRAMING_BYTES
            if header_bytes > MAX_HEADER_BYTES or not 0 <= payload_bytes <= MAX_PAYLOAD_BYTES:
                raise _broken("a frame of a size that the protocol does not allow")
            if len(buffer) - start < size:
                break
            frames.append(_read_frame(bytes(buffer[start : start + size]), header_bytes))
            start += size
        del buffer[:start]
        return frames
