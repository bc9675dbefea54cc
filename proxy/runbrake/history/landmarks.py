"""Finds one text inside another, when only a few checksums of the first are kept.

Both sides pick the same places without knowing where the shared text starts. Each character gets a rank that looks
random, and in each window of a fixed width the first with the highest rank is a **landmark**. The checksum of the text
that follows it is a key to look up. Two texts that share a whole window and its key share a landmark, wherever it
stands in each. This is known as winnowing. Keys are stored, so after a change here replicas would miss each other's.
"""

import re
from collections.abc import Iterator
from functools import cache
from hashlib import shake_128
from itertools import islice
from typing import NamedTuple
from zlib import crc32

MAX_LANDMARKS = 4000
"""The most that are taken from one text. A window has about two, unless the text repeats itself."""
_PADDING = re.compile(rb"(.)\1{3,}+", re.DOTALL)
_RANK_TABLES = tuple(shake_128(bytes([number])).digest(256) for number in range(4))


class Scale(NamedTuple):
    window: int
    key_length: int

    @property
    def shortest(self) -> int:
        """The length from which a shared text is sure to be found."""
        return self.window + self.key_length


class Landmarks:
    """The landmarks of one text."""

    def __init__(self, text: str, scale: Scale) -> None:
        self._text = text
        self._scale = scale
        self._ranks = _ranks(text)

    def of_window(self, start: int) -> int:
        """Return the position of the landmark of the window that begins at `start`."""
        window = self._ranks[start : start + self._scale.window]
        return start + window.index(max(window))

    def of_windows(self, starts: range) -> Iterator[int]:
        """Yield the same for each of many windows, without a look at all of one whose landmark is the last one's."""
        landmark = -1
        for start in starts:
            end = start + self._scale.window
            if landmark < start or max(self._ranks[end - starts.step : end]) > self._ranks[landmark]:
                landmark = self.of_window(start)
            yield landmark

    def text_at(self, landmark: int) -> str:
        return self._text[landmark : landmark + self._scale.key_length]

    def key(self, landmark: int) -> int:
        return crc32(self.text_at(landmark).encode("utf-8", "surrogatepass"))

    def by_key(self) -> dict[int, list[int]]:
        """Return the positions of the landmarks of all the windows."""
        found: dict[int, list[int]] = {}
        for landmark in islice(self._all(), MAX_LANDMARKS):
            found.setdefault(self.key(landmark), []).append(landmark)
        return found

    def _all(self) -> Iterator[int]:
        width = self._scale.window
        last_start = len(self._text) - self._scale.shortest
        start = 0
        while start <= last_start:
            landmark = self.of_window(start)
            yield landmark
            # The window keeps its landmark until a higher rank comes in, or the landmark drops out.
            higher = _higher_than(self._ranks[landmark]).search(self._ranks, start + width, landmark + width)
            start = landmark + 1
            if higher:
                start = higher.end() - width
            # In padding every character ties, and all but the last few have the same key.
            padding = _PADDING.match(self._ranks, landmark)
            if padding:
                start = max(start, padding.end() - self._scale.shortest)


def _ranks(text: str) -> bytes:
    """Return a byte for each character, mixed from it and the three that follow.

    The characters alone would often tie, and each tie is one more landmark. One large integer does the mixing for the
    whole text at once, since a loop over its characters would be many times slower.
    """
    data = low_bytes(text)
    mixed = 0
    for distance, table in enumerate(_RANK_TABLES):
        mixed ^= int.from_bytes(data[distance:].translate(table), "little")
    return mixed.to_bytes(len(data), "little")


@cache
def _higher_than(rank: int) -> re.Pattern[bytes]:
    return re.compile(rb"[^\0-\x%02x]" % rank)


def low_bytes(text: str) -> bytes:
    """Return the lowest byte of each character, so that a position means the same in both."""
    return text.encode("utf-32-le", "surrogatepass")[::4]


def ends(text: str, length: int) -> str:
    """Return the text, or only so many characters of each of its ends if it is longer than those together."""
    if len(text) <= 2 * length:
        return text
    return text[:length] + text[-length:]
