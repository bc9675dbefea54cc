"""Reads the JSON documents in a file, one at a time: JSON Lines, an array, or indented documents, compressed or not."""

import codecs
import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import IO, NamedTuple, cast

from runbrake.formats.documents import Json, loads

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_DOCUMENT_CHARACTERS = 256 * 2**20
_CHUNK = 2**16
_BETWEEN_DOCUMENTS = re.compile(r"[\s,\[\]\ufeff]*")
"""The items of an array are read as if they stood alone, so that the whole is never in memory."""
_decode = json.JSONDecoder().raw_decode


class Line(NamedTuple):
    """One document of a file, or else the problem with it."""

    place: str
    """Where it starts, as `FILE:LINE`."""
    document: Json
    problem: str = ""
    is_last: bool = False
    """Whether the problem keeps the rest of the file from being read."""


def read(name: str, on_bytes: Callable[[int], object] = lambda _: None) -> Iterator[Line]:
    """Yield each document of a file. The name `-` is standard input.

    `on_bytes` is told the size of each part of the file that is read, for a progress bar.
    """
    parser = _Parser(name)
    position = 0
    try:
        with ExitStack() as stack:
            file = sys.stdin.buffer if name == "-" else stack.enter_context(open(name, "rb"))
            for line in parser.lines(_as_text(cast(io.BufferedReader, file))):
                if file.seekable():
                    previous = position
                    position = file.tell()
                    on_bytes(position - previous)
                yield line
    except (OSError, EOFError, ValueError, zlib.error, zstd.ZstdError) as error:
        what = "the rest of this file" if parser.number > 1 else "this file"
        why = getattr(error, "strerror", None) or error
        yield Line(parser.place, {}, f"cannot read {what}: {why}", is_last=True)


def _as_text(file: io.BufferedReader) -> IO[str]:
    """Decompress and decode a file, going by its first bytes."""
    stream = file
    if file.peek(2).startswith(b"\x1f\x8b"):
        stream = cast(io.BufferedReader, gzip.GzipFile(fileobj=file))
    elif file.peek(4).startswith(b"\x28\xb5\x2f\xfd"):
        stream = cast(io.BufferedReader, zstd.ZstdFile(file))
    is_utf16 = stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Bad bytes become surrogates, so that they spoil only their own document.
    return io.TextIOWrapper(stream, "utf-16" if is_utf16 else "utf-8", "surrogateescape")


class _Parser:
    def __init__(self, name: str) -> None:
        self._name = name
        self.number = 1
        """The line that is being read."""

    @property
    def place(self) -> str:
        return f"{self._name}:{self.number}"

    def lines(self, stream: IO[str]) -> Iterator[Line]:
        """Read a line at a time, so that a bad one spoils no other, until a document turns out to span several."""
        is_first = True
        while True:
            line = _within_the_bound(stream.readline(MAX_DOCUMENT_CHARACTERS))
            if not line:
                return
            # Files that were joined can have a byte order mark on any line.
            text = line.strip().lstrip("\ufeff")
            if text == "{" or (is_first and _opens_a_document(text)):
                yield from self._indented(f"{text}\n", stream)
                return
            if text:
                is_first = False
                yield from self._one_line(text)
            self.number += 1

    def _one_line(self, text: str) -> Iterator[Line]:
        try:
            value = loads(text)
        except ValueError as error:
            yield Line(self.place, {}, _bad_bytes_in(text) or f"not JSON: {getattr(error, 'msg', error)}")
            return
        problem = _bad_bytes_in(text)
        if isinstance(value, list) and all(isinstance(item, dict) for item in value) and not problem:
            for at, item in enumerate(value):
                yield Line(f"{self.place}[{at}]", item)
        else:
            yield self._checked(value, problem)

    def _indented(self, text: str, stream: IO[str]) -> Iterator[Line]:
        """Read documents that follow one another. `text` has whole lines, so it never ends within a token."""
        at = 0
        while True:
            between = _BETWEEN_DOCUMENTS.match(text, at)
            start = between.end() if between else at
            self.number += text.count("\n", at, start)
            try:
                value, at = _decode(text, start)
            except RecursionError:
                raise ValueError("it is nested too deeply") from None
            except json.JSONDecodeError as error:
                is_cut_short = not text[error.pos :].strip() or error.msg.startswith("Unterminated")
                if not is_cut_short:
                    at = self._after_the_line(text, start, error)
                    yield Line(self.place, {}, f"not JSON: {error.msg}")
                    continue
                # The text at least doubles, so a long document is parsed only a few times.
                more = stream.read(max(_CHUNK, len(text) - start)) + stream.readline(MAX_DOCUMENT_CHARACTERS)
                if not more and start == len(text):
                    return
                if not more:
                    raise ValueError("it ends in the middle of a document") from None
                text = _within_the_bound(text[start:] + more)
                at = 0
                continue
            yield self._checked(value, _bad_bytes_in(text[start:at]))
            self.number += text.count("\n", start, at)

    def _after_the_line(self, text: str, start: int, error: json.JSONDecodeError) -> int:
        """Pass over a line that a program printed between documents. After a broken document, nothing is certain."""
        if text.startswith("{", start):
            self.number += text.count("\n", start, error.pos)
            raise ValueError(f"not JSON: {error.msg}")
        end = text.find("\n", start)
        return len(text) if end < 0 else end

    def _checked(self, value: object, problem: str) -> Line:
        if problem or not isinstance(value, dict):
            return Line(self.place, {}, problem or "expected a JSON object, such as a run with `id` and `messages`")
        return Line(self.place, value)


def _opens_a_document(first_line: str) -> bool:
    if first_line.startswith("[{"):
        return not first_line.endswith("}]")
    return first_line.startswith(("{", "[")) and first_line.endswith(("[", "{", ","))


def _within_the_bound(text: str) -> str:
    if len(text) >= MAX_DOCUMENT_CHARACTERS:
        raise ValueError(f"a line or a document is longer than {MAX_DOCUMENT_CHARACTERS >> 20} MiB")
    return text


def _bad_bytes_in(text: str) -> str:
    try:
        # Encoding fails on the surrogates that stand for bad bytes.
        text.encode()
    except UnicodeEncodeError:
        return "this line is not UTF-8; save the file as UTF-8"
    return ""
