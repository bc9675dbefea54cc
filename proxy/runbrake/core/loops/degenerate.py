"""Finds a reply that has degenerated into endless whitespace, or into one passage over and over.

Copies may differ only in their whitespace, so rows, lines and verses that differ in anything else are never suspect.
Data repeats too, as in a matrix of zeros or an encoded blank image, so what the passage is made of decides.

Text is examined in strides of a fixed length. So the verdict does not depend on how the text was split, a piece costs
little more than an `append`, and only the last few strides are kept.
"""

import re
from collections import deque
from typing import Literal, NamedTuple

Part = Literal["text", "thinking", "arguments"]

LIMITS = {"lenient": 64_000, "balanced": 32_000, "strict": 24_000}
"""For each preset, how many bytes of whitespace or of one passage are too many."""
LONGEST_PASSAGE = 8192
FEWEST_COPIES = 8
ROW_ALLOWANCE = 4
"""A table may well have equal rows, and a batch equal calls, so they may go on for this many times the limit."""
STRIDE = 4096
_PASSAGE_STRIDES = LONGEST_PASSAGE // STRIDE
_LONGEST_ROW = 400
_LONGEST_ESCAPE = 12

# In a call's arguments whitespace may be escaped, even twice, and a stride may begin or end within an escape.
_BLANK = re.compile(
    r"[0-9a-fnrtu]{0,5}"
    r"(?:[\s\u200b-\u200d\ufeff]|\\{1,4}(?:[nrtf]|u(?:000[9a-d]|0020|00a0|200[0-9a-d]|202[89f]|3000|feff)))+"
    r"(?:\\{1,4}(?:u[0-9a-f]{0,3})?)?",
    re.IGNORECASE,
)
_ESCAPE = re.compile(r"\\+(u[0-9a-fA-F]{4}|[nrt\"/])?")
_ESCAPED_SPACE = re.compile(r"\\+[nrt]?")
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t"}

_TOKEN = re.compile(r"[\w+/-]+")
_NUMBER = re.compile(r"[+-]?\d[\w+/-]*|x?(?:[0-9a-f]{2})+", re.ASCII | re.IGNORECASE)
# Dashes alone are a rule that never ends, and small letters alone are a word without its spaces.
_ENCODED = re.compile(r"(?!-+$)(?:([a-z])\1{39,}|(?![a-z]+$)[\w+/-]{40,})", re.ASCII)
_CELL = re.compile(r"[_+/-]+|[a-z]\d*|(.)\1+|null|none|nil|nan|n/?a|true|false|-?inf", re.IGNORECASE)
_LAYOUT = re.compile(r"[\n\t,;|]")
_FEWEST_COLUMNS = 4
_MARKUP = re.compile(r"[|<]|\":")
_FIELD = re.compile(r"\S\t|[,;]\S|[\"'][,:]|\s-?\d|- \w+: ")
_SENTENCE_END = re.compile(r"[.!?]\s|[\u3002\uff01\uff1f]")
_BETWEEN_CALLS = '}{"'


class Degeneration(NamedTuple):
    limit: int
    used: int
    """This and `limit` are in bytes."""
    reason: str


class Watch:
    """Reads one reply at a time, as it is written."""

    def __init__(self, preset: str) -> None:
        self._limit = LIMITS[preset]
        self.start_reply()

    def start_reply(self) -> None:
        self.found: Degeneration | None = None
        self._parts: dict[Part, _Text] = {}

    def add(self, part: Part, piece: str) -> None:
        """Take in the next piece of one part of the reply. This runs for every chunk, so it is kept short."""
        text = self._parts.get(part)
        if text is None:
            text = self._parts[part] = _Text(part, self._limit)
        text.pieces.append(piece)
        text.waiting += len(piece)
        if text.waiting >= STRIDE:
            found = text.examine()
            self.found = self.found or found

    @property
    def written(self) -> int:
        """How many bytes the model has written."""
        return sum(text.examined + _size("".join(text.pieces)) for text in self._parts.values())


class _Stride(NamedTuple):
    text: str
    size: int
    backwards: str
    """With no whitespace, last character first. Python's search takes linear time only in the forward direction."""


class _Text:
    """One part of a reply."""

    def __init__(self, part: Part, limit: int) -> None:
        self.pieces: list[str] = []
        self.waiting = 0
        """How many characters the pieces have."""
        self.examined = 0
        """How many bytes came before the pieces."""
        self._where = {"arguments": "a call's arguments"}.get(part, f"its {part}")
        self._limit = limit
        self._blank = 0
        self._strides: deque[_Stride] = deque(maxlen=2 * _PASSAGE_STRIDES)
        """The latest first."""
        self._period = 0
        self._repeated = 0
        self._characters = 0
        """How many characters of the repeated bytes are not whitespace. `_period` is in these too."""
        self._allowed: int | None = limit
        """How far the passage at hand may repeat, as far as is known. None if it is data."""

    def examine(self) -> Degeneration | None:
        """Read each whole stride in the pieces, and return the first finding."""
        text = "".join(self.pieces)
        self.waiting = len(text) % STRIDE
        end = len(text) - self.waiting
        self.pieces = [text[end:]]
        found = None
        for start in range(0, end, STRIDE):
            stride = text[start : start + STRIDE]
            size = _size(stride)
            self.examined += size
            found = found or self._whitespace(stride, size) or self._repetition(stride, size)
        return found

    def _whitespace(self, stride: str, size: int) -> Degeneration | None:
        if not _BLANK.fullmatch(stride):
            self._blank = 0
            return None
        self._blank += size
        if self._blank < self._limit:
            return None
        return self._finding(self._limit, self._blank, "nothing but whitespace")

    def _repetition(self, stride: str, size: int) -> Degeneration | None:
        self._remember(stride, size)
        latest = list(self._strides)[:_PASSAGE_STRIDES]
        # What is sought holds the whole of any passage, so its nearest earlier copy is exactly one passage back.
        sought = "".join(each.backwards for each in latest)
        period = "".join(each.backwards for each in self._strides).find(sought, 1)
        if period < 0 or not sought:
            self._period = 0
            return None
        if period == self._period:
            self._repeated += size
            self._characters += len(latest[0].backwards)
        else:
            self._period = period
            self._repeated = sum(each.size for each in latest)
            self._characters = len(sought)
            self._allowed = self._limit

        # Whitespace has a count of its own, which names it better.
        if self._blank or self._allowed is None or self._repeated < self._allowed:
            return None
        self._allowed = _allowance("".join(each.text for each in reversed(self._strides)), period, self._limit)
        # The count began with the second copy.
        copies = 1 + self._characters // period
        if self._allowed is None or self._repeated < self._allowed or copies < FEWEST_COPIES:
            return None
        length = round(self._repeated * period / self._characters)
        what = f"one passage of about {length:,} bytes, {copies:,} times in a row"
        return self._finding(self._allowed, self._repeated, what)

    def _remember(self, stride: str, size: int) -> None:
        text = stride
        # The stride before may have ended within an escape.
        if self._strides and self._strides[0].text.endswith("\\"):
            text = "\\" + stride
        if "\\" in text:
            text = _ESCAPED_SPACE.sub("", text)
        for space in " \n\r\t":
            text = text.replace(space, "")
        self._strides.appendleft(_Stride(stride, size, text[::-1]))

    def _finding(self, limit: int, used: int, what: str) -> Degeneration:
        return Degeneration(
            limit, used, f"the model's reply degenerated: {used // 1000} kB of {self._where} was {what}"
        )


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _allowance(copies: str, period: int, limit: int) -> int | None:
    """Return for how many bytes a passage may repeat, or None if it is data, which may for ever."""
    # The copies may begin and end within an escape.
    sample = _ESCAPE.sub(_unescaped, copies)[_LONGEST_ESCAPE:-_LONGEST_ESCAPE]
    if _is_data(sample):
        return None
    if (period <= _LONGEST_ROW and _has_fields(sample)) or _BETWEEN_CALLS in sample:
        return limit * ROW_ALLOWANCE
    return limit


def _has_fields(sample: str) -> bool:
    """Say whether a text is laid out as rows or records. Sentences have numbers, quotes and commas too."""
    if _MARKUP.search(sample):
        return True
    return bool(_FIELD.search(sample)) and not _SENTENCE_END.search(sample)


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1] or "\\"
    if code.startswith("u"):
        return chr(int(code[1:], 16))
    return _ESCAPED.get(code, code)


def _is_data(sample: str) -> bool:
    """Say whether a text has only numbers, encoded bytes, or the cells of a grid."""
    tokens = _TOKEN.findall(sample)
    # The sample may begin and end within a word.
    inner = set(tokens[1:-1] or tokens)
    others = [token for token in inner if not (_NUMBER.fullmatch(token) or _ENCODED.fullmatch(token))]
    if _is_one_mark_a_line(sample):
        return False
    if _LAYOUT.search(sample):
        return all(map(_CELL.fullmatch, others))
    # With no lines and no columns, a letter or a mark that never ends is no grid.
    return "\0" in sample or (bool(inner) and not others)


def _is_one_mark_a_line(sample: str) -> bool:
    """A fence or a brace on each line is too narrow for a grid."""
    has_short_lines = all(len(line) < _FEWEST_COLUMNS for line in sample.splitlines())
    return has_short_lines and not any(map(str.isalnum, sample))
