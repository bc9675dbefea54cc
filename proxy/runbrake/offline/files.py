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
    place: str
    """`FILE:LINE`"""
    document: Json
    problem: str = ""
    is_last: bool = False
    """Nothing more of its file can be read."""


def read(name: str, on_bytes: Callable[[int], object] = lambda _: None) -> Iterator[Line]:
    """`-` is standard input. `on_bytes` is told of each part of the file that is read."""
    number = 0
    try:
        with ExitStack() as stack:
            file = sys.stdin.buffer if name == "-" else stack.enter_context(open(name, "rb"))
            lines, done = _as_text(cast(io.BufferedReader, file)), 0
            while text := lines.readline(MAX_LINE_CHARACTERS):
                number += 1
                if len(text) == MAX_LINE_CHARACTERS:
                    raise ValueError(f"a line is longer than {MAX_LINE_CHARACTERS >> 20} MiB")
                if file.seekable():
                    on_bytes(-done + (done := file.tell()))
                if text := text.strip().lstrip("\ufeff"):
                    if number == 1 and text in ("[", "{"):
                        raise ValueError("it is indented JSON; write each trajectory whole on one line")
                    yield _parse(f"{name}:{number}", text)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        why = getattr(error, "strerror", None) or error
        yield Line(
            f"{name}:{number or 1}", {}, f"cannot read {'the rest of ' if number > 1 else ''}this file: {why}", True
        )


def _as_text(file: io.BufferedReader) -> IO[str]:
    stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
    is_wide = stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return io.TextIOWrapper(stream, "utf-16" if is_wide else "utf-8", "surrogateescape")


def _parse(place: str, text: str) -> Line:
    try:
        text.encode()
        document = loads(text)
    except UnicodeEncodeError:
        return Line(place, {}, "this line is not UTF-8; save the file as UTF-8")
    except ValueError as error:
        return Line(place, {}, f"not JSON: {getattr(error, 'msg', error)}")
    if not isinstance(document, dict):
        return Line(place, {}, "expected one JSON object a line, with `id` and `messages`")
    return Line(place, document)
