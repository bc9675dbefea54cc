"""Finds a reply that has degenerated into endless whitespace, or into one passage over and over.

Only an exact repetition counts, so rows, lines and verses that differ in anything at all are never suspect. Data can
repeat exactly too, as in a matrix of zeros or an encoded blank image, so what the passage is made of decides.

Text is examined in strides of a fixed length. So the verdict does not depend on how the text was split, a piece costs
little more than an `append`, and only the last few strides are kept.
"""

import re
from typing import Literal, NamedTuple

Part = Literal["text", "thinking", "arguments"]

LIMITS = {"lenient": 64_000, "balanced": 32_000, "strict": 24_000}
"""For each preset, how many bytes of whitespace or of one passage are too many."""
LONGEST_PASSAGE = 8192
FEWEST_COPIES = 8
ROW_ALLOWANCE = 4
"""A table may well have equal rows, and a batch equal calls, so they may go on for this many times the limit."""
STRIDE = 4096
_LONGEST_ROW = 400

# In a call's arguments whitespace may be escaped, even twice, and a stride may begin or end within an escape.
_BLANK = re.compile(
    r"[0-9a-fnrtu]{0,5}"
    r"(?:[\s\u200b-\u200d\ufeff]|\\{1,4}(?:[nrtf]|u(?:000[9a-d]|0020|00a0|200[0-9a-d]|202[89f]|3000|feff)))+"
    r"(?:\\{1,4}(?:u[0-9a-f]{0,3})?)?",
    re.IGNORECASE,
)
_ESCAPE = re.compile(r"\\+(u[0-9a-fA-F]{4}|[nrt\"/])?")
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t"}

_TOKEN = re.compile(r"[\w+/-]+")
_NUMBER = re.compile(r"[+-]?\d[\w+/-]*|x?(?:[0-9a-f]{2})+", re.ASCII | re.IGNORECASE)
# Dashes alone are a rule that never ends, and small letters alone are a word without its spaces.
_ENCODED = re.compile(r"(?!-+$)(?:([a-z])\1{39,}|(?![a-z]+$)[\w+/-]{40,})", re.ASCII)
_CELL = re.compile(r"[_+/-]+|[a-z]\d*|(.)\1+|null|none|nil|nan|n/?a|true|false|-?inf", re.IGNORECASE)
_LAYOUT = re.compile(r"[\n\t,;|]")
_BETWEEN_FIELDS = re.compile(r"[\t|<]|[,;]\S|\":")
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
        self._backwards = ""
        """The latest text, last character first. Python's search takes linear time only in the forward direction."""
        self._period = 0
        self._repeated = 0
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
        recent = self._backwards = (stride[::-1] + self._backwards)[: 2 * LONGEST_PASSAGE]
        # What is sought holds the whole of any passage, so its nearest earlier copy is exactly one passage back.
        period = recent.find(recent[:LONGEST_PASSAGE], 1)
        if period < 0:
            self._period = 0
            return None
        if period == self._period:
            self._repeated += size
        else:
            self._period = period
            self._repeated = _size(recent[: LONGEST_PASSAGE + period])
            self._allowed = self._limit

        # Whitespace has a count of its own, which names it better.
        if self._blank or self._allowed is None or self._repeated < self._allowed:
            return None
        passage = recent[:period][::-1]
        self._allowed = _allowance(passage, self._limit)
        if self._allowed is None or self._repeated < self._allowed:
            return None
        length = _size(passage)
        what = f"one passage of {length:,} bytes, {self._repeated // length:,} times in a row"
        return self._finding(self._allowed, self._repeated, what)

    def _finding(self, limit: int, used: int, what: str) -> Degeneration:
        return Degeneration(
            limit, used, f"the model's reply degenerated: {used // 1000} kB of {self._where} was {what}"
        )


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _allowance(passage: str, limit: int) -> int | None:
    """Return for how many bytes a passage may repeat, or None if it is data, which may for ever."""
    # A passage may begin within an escape, so it is turned to begin at one.
    head = passage.rpartition("\\")[0].rstrip("\\")
    copies = 3 + _LONGEST_ROW // len(passage)
    sample = _ESCAPE.sub(_unescaped, (passage.removeprefix(head) + head) * copies)
    if _is_data(sample):
        return None
    is_one_line = len(passage) <= _LONGEST_ROW and sample.count("\n") <= copies
    has_fields = len(_BETWEEN_FIELDS.findall(sample)) >= copies - 1
    if (is_one_line and has_fields) or _BETWEEN_CALLS in sample:
        limit *= ROW_ALLOWANCE
    return max(limit, FEWEST_COPIES * _size(passage))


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
    if _LAYOUT.search(sample):
        return all(map(_CELL.fullmatch, others))
    # With no lines and no columns, a letter or a mark that never ends is no grid.
    return "\0" in sample or (bool(inner) and not others)
