"""Compressed request bodies, inflated under a cap."""

import sys
import zlib
from collections.abc import Callable
from typing import Protocol

import brotli

from runbrake.core.faults import Cause, Fault

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_MAX_MEMBERS = 64


class _Inflater(Protocol):
    """The part of zlib's interface that `inflate` needs."""

    @property
    def eof(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


class _Brotli:
    """Gives brotli's decompressor that interface."""

    unused_data = b""

    def __init__(self) -> None:
        self._inner = brotli.Decompressor()

    @property
    def eof(self) -> bool:
        return bool(self._inner.is_finished())

    def decompress(self, data: bytes, max_length: int) -> bytes:
        return bytes(self._inner.process(data, output_buffer_limit=max_length))


_INFLATERS: dict[str, Callable[[], _Inflater]] = {
    "gzip": lambda: zlib.decompressobj(16 + zlib.MAX_WBITS),
    "deflate": zlib.decompressobj,
    "zstd": zstd.ZstdDecompressor,
    "br": _Brotli,
}


def inflate(data: bytes, encoding: str, limit: int) -> bytes:
    """Undo a Content-Encoding. No more than `limit` bytes are ever made, however well the data was compressed."""
    encoding = encoding.strip().lower()
    if encoding in ("", "identity"):
        return data
    if encoding not in _INFLATERS:
        raise Fault(Cause.BAD_ENCODING, f"Content-Encoding must be one of {', '.join(_INFLATERS)}")
    whole = b""
    # A body may be several compressed members, one after another.
    for _ in range(_MAX_MEMBERS):
        inflater = _INFLATERS[encoding]()
        try:
            whole += inflater.decompress(data, limit + 1 - len(whole))
        except (zlib.error, zstd.ZstdError, brotli.error):
            break
        if len(whole) > limit:
            raise Fault(Cause.TOO_LARGE, f"the body inflates to more than {limit >> 20} MiB")
        if not inflater.eof:
            break
        data = inflater.unused_data
        if not data:
            return whole
    raise Fault(Cause.BAD_REQUEST, f"the body is not whole, valid {encoding} data")
