"""Reads JSON Lines, gzipped or not, one line at a time."""

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import IO, NamedTuple, cast

from runbrake.formats.documents import Json, loads

MAX_LINE_CHARACTERS = 256 * 2**20


class Line(NamedTuple):
    """One line of a file: its document, or else the problem with it."""

    place: str
    """Where the line is, as `FILE:LINE`."""
    document: Json
    problem: str = ""
    is_last: bool = False
    """Whether the problem keeps the rest of the file from being read."""


def read(name: str, on_bytes: Callable[[int], object] = lambda _: None) -> Iterator[Line]:
    """Yield each line of a file that is not blank. The name `-` is standard input.

    `on_bytes` is told the size of each part of the file that is read, for a progress bar.
    """
    number = 0
    position = 0
    try:
        with ExitStack() as stack:
            file = sys.stdin.buffer if name == "-" else stack.enter_context(open(name, "rb"))
            lines = _as_text(cast(io.BufferedReader, file))
            while text := lines.readline(MAX_LINE_CHARACTERS):
                number += 1
                if len(text) == MAX_LINE_CHARACTERS:
                    raise ValueError(f"a line is longer than {MAX_LINE_CHARACTERS >> 20} MiB")
                if file.seekable():
                    previous = position
                    position = file.tell()
                    on_bytes(position - previous)
                # Files that were joined can have a byte order mark on any line.
                text = text.strip().lstrip("\ufeff")
                if number == 1 and text in ("[", "{"):
                    raise ValueError("it is indented JSON; write each trajectory whole on one line")
                if text:
                    yield _parse(f"{name}:{number}", text)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        what = "the rest of this file" if number > 1 else "this file"
        why = getattr(error, "strerror", None) or error
        yield Line(f"{name}:{number or 1}", {}, f"cannot read {what}: {why}", is_last=True)


def _as_text(file: io.BufferedReader) -> IO[str]:
    """Decompress and decode a file, going by its first bytes."""
    is_gzipped = file.peek(2).startswith(b"\x1f\x8b")
    stream = gzip.GzipFile(fileobj=file) if is_gzipped else file
    is_utf16 = stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Bad bytes become surrogates, so that they spoil only their own line.
    return io.TextIOWrapper(stream, "utf-16" if is_utf16 else "utf-8", "surrogateescape")


def _parse(place: str, text: str) -> Line:
    try:
        # Encoding fails on the surrogates that stand for bad bytes.
        text.encode()
        document = loads(text)
    except UnicodeEncodeError:
        return Line(place, {}, "this line is not UTF-8; save the file as UTF-8")
    except ValueError as error:
        return Line(place, {}, f"not JSON: {getattr(error, 'msg', error)}")
    if not isinstance(document, dict):
        return Line(place, {}, "expected one JSON object a line, with `id` and `messages`")
    return Line(place, document)
