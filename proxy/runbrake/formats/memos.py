"""Remembers the entries of long histories, so that a request which repeats them is read only from where it is new.

Comparing bytes is some twenty times quicker than scanning them as JSON. An entry is taken from a memo only if the
request has the very same bytes in its place. So a memo changes how long a request takes, and never what is read.
"""

import re
from bisect import bisect_left
from operator import attrgetter
from typing import NamedTuple

import msgspec

from runbrake.formats import bulk
from runbrake.formats.documents import Raw, first_byte, value_offsets

MAX_BYTES = 16 * 2**20
"""The bound on all memos, with what was found in their messages. Past it, those unused for longest are dropped."""
SMALLEST_BODY = 16 * 2**10
LARGEST_BODY = 12 * 2**20
_BYTES_AN_ENTRY = 600
"""This stands for the objects and the digests that are kept of one entry."""
_SAMPLE = 1024
_SHORTEST_HISTORY = 4 * _SAMPLE
_LONGEST_RUN = 16
_KEYS = ("messages", "input", "contents")
_HISTORY = re.compile(rb'"(%s)"\s*:\s*(\[)\s*(?=\{)' % "|".join(_KEYS).encode())
_GAP = re.compile(rb"\s*,\s*")
_STAND_IN = b"{}"
# These refuse NaN and the like, which `documents` would parse and write again.
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_DECODERS = {key: msgspec.json.Decoder(msgspec.defstruct("History", [(key, list[msgspec.Raw])])) for key in _KEYS}

_Key = tuple[int, bytes]


class Wrapped(NamedTuple):
    """Entries that make one message, in a format where that may take several."""

    end: int
    """The index of the entry after them."""
    message: Raw


class Memo:
    """What one request leaves for the next of its conversation."""

    def __init__(self, key: _Key, name: str, entries: list[Raw]) -> None:
        self.key = key
        self.name = name
        """The field that has the history."""
        self.entries = entries
        self.wrapped: list[Wrapped] = []
        self.absent: set[bytes] = set()
        """Words that are known not to stand in the entries."""
        self.absent_before: set[bytes] = set()
        """The same for the entries that the request before had too."""
        self.findings: object = None
        """What `history` has worked out. At first it is that of the request before."""
        self.size = sum(map(len, entries)) + len(entries) * _BYTES_AN_ENTRY
        self.size_of_findings = 0


class Split(NamedTuple):
    fields: dict[str, Raw]
    memo: Memo
    rest: bytes
    """The body without the entries that were known."""


class Memos:
    """A request names no conversation, so a memo is filed under two samples of its history, which the next one has too.

    The first is its start. The second is at the largest power of two that is well within it, where it differs from
    other histories that start alike.
    """

    def __init__(self) -> None:
        self._filed: dict[_Key, Memo] = {}
        self.size = 0

    def split(self, data: bytes) -> Split | None:
        """Split a body into its fields. Return None for one with no long history, or with anything unusual about it."""
        if not SMALLEST_BODY <= len(data) <= LARGEST_BODY:
            return None
        opening = _HISTORY.search(data)
        if not opening:
            return None
        try:
            return self._split(data, opening[1].decode(), opening.start(2), opening.end())
        except (ValueError, RecursionError):
            return None

    def _split(self, data: bytes, name: str, bracket: int, start: int) -> Split | None:
        earlier = self._take(data, start)
        if not earlier and bulk.is_too_much_for_a_model(data):
            return None
        known = earlier.entries if earlier else _scan(data, name)
        count, end = _repeated(data, start, known)

        # The rest is checked as any body is, with a stand-in for the entries that are known.
        rest = data
        if count:
            rest = b"".join((data[:start], _STAND_IN, memoryview(data)[end:]))
        if bulk.is_too_much_for_a_model(rest):
            return None
        fields: dict[str, Raw] = dict(_decode_fields(rest))
        # The pattern may have matched inside another field.
        if value_offsets(rest, fields).get(name) != bracket:
            return None
        new = _decode_items(fields[name])
        if count:
            del new[0]

        # Each entry is copied out of its body, which a memo would otherwise keep alive.
        entries = known[:count] + [msgspec.Raw(bytes(entry)) for entry in new]
        if any(first_byte(entry) != ord("{") for entry in entries[count if earlier else 0 :]):
            return None
        length = len(fields[name]) + len(data) - len(rest)
        if length < _SHORTEST_HISTORY:
            return None
        fields[name] = msgspec.Raw(memoryview(data)[bracket : bracket + length])

        memo = Memo(_key(data, start, _offsets(length * 3 // 4)[0]), name, entries)
        if earlier:
            memo.findings, memo.size_of_findings = earlier.findings, earlier.size_of_findings
            memo.absent_before = earlier.absent
        if earlier and earlier.name == name:
            # It is the entry after a message that shows where that ends.
            memo.wrapped = earlier.wrapped[: bisect_left(earlier.wrapped, count, key=attrgetter("end"))]
        self._drop(memo.key)
        self._filed[memo.key] = memo
        self._grow(memo.size + memo.size_of_findings, memo)
        return Split(fields, memo, rest)

    def resize(self, memo: Memo, size_of_findings: int) -> None:
        """Count so many bytes for what has been found in a memo's messages."""
        more = size_of_findings - memo.size_of_findings
        memo.size_of_findings = size_of_findings
        if self._filed.get(memo.key) is memo:
            self._grow(more, memo)

    def _take(self, data: bytes, start: int) -> Memo | None:
        for offset in _offsets(len(data) - start):
            memo = self._drop(_key(data, start, offset))
            if memo:
                return memo
        return None

    def _drop(self, key: _Key) -> Memo | None:
        memo = self._filed.pop(key, None)
        if memo:
            self.size -= memo.size + memo.size_of_findings
        return memo

    def _grow(self, more: int, memo: Memo) -> None:
        self.size += more
        # One that cannot fit must not push all the others out first.
        if memo.size + memo.size_of_findings > MAX_BYTES:
            self._drop(memo.key)
        while self.size > MAX_BYTES:
            self._drop(next(iter(self._filed)))


def _scan(data: bytes, name: str) -> list[Raw]:
    """Return the entries of a history that is new, each copied out of the body."""
    return [entry.copy() for entry in getattr(_DECODERS[name].decode(data), name)]


def _offsets(length: int) -> list[int]:
    """Return where a history of this length may have its second sample, the furthest first."""
    return [2**power for power in reversed(range(_SAMPLE.bit_length(), length.bit_length()))]


def _key(data: bytes, start: int, offset: int) -> _Key:
    return offset, data[start : start + _SAMPLE] + data[start + offset - _SAMPLE : start + offset]


def _repeated(data: bytes, start: int, entries: list[Raw]) -> tuple[int, int]:
    """Return how many of the entries stand in `data` from `start` on, and where the last of those ends."""
    if not entries or not data.startswith(entries[0], start):
        return 0, start
    count = 1
    end = start + len(entries[0])
    gap = _GAP.match(data, end)
    # A run is short enough for its copy to stay in the processor's cache. At a difference, ever shorter ones are tried.
    step = _LONGEST_RUN
    while gap and step and count < len(entries):
        run = entries[count : count + step]
        joined = gap[0].join([b"", *run])
        if data.startswith(joined, end):
            count += len(run)
            end += len(joined)
        else:
            step //= 2
    return count, end


MEMOS = Memos()
