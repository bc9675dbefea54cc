"""Finds one text inside another, when only a few checksums of the first are kept.

Both sides pick the same places without knowing where the shared text starts: in each window of a fixed width, the first
of its highest characters. That place is a **landmark**, and the checksum of the text that follows it is a key to look
up. Two texts that share a whole window and its key share a landmark, wherever it stands in each. This is winnowing.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple
from zlib import crc32

MAX_LANDMARKS = 2000
"""The most landmarks that are taken from one text. Prose has about 2.5 in each window."""


class Scale(NamedTuple):
    """Landmarks of this scale are sure to find a shared text of `window + key_length` characters."""

    window: int
    key_length: int

    def landmark(self, text: str, start: int) -> int:
        """Return the position of the landmark of the window that begins at `start`."""
        window = text[start : start + self.window]
        return start + window.index(max(window))

    def text_at(self, text: str, landmark: int) -> str:
        return text[landmark : landmark + self.key_length]

    def key(self, text: str, landmark: int) -> int:
        return crc32(self.text_at(text, landmark).encode("utf-8", "surrogatepass"))

    def all_in(self, text: str) -> dict[int, list[int]]:
        """Return the positions of the landmarks of all the text's windows, by their keys."""
        found: dict[int, list[int]] = {}
        for landmark in islice(self._landmarks(text), MAX_LANDMARKS):
            found.setdefault(self.key(text, landmark), []).append(landmark)
        return found

    def _landmarks(self, text: str) -> Iterator[int]:
        start = 0
        while start + self.window + self.key_length <= len(text):
            landmark = self.landmark(text, start)
            yield landmark
            # The window keeps its landmark until a higher character comes in, or the landmark drops out.
            higher = _higher_than(text[landmark]).search(text, start + self.window, landmark + self.window)
            start = landmark + 1
            if higher:
                start = higher.end() - self.window


@lru_cache(maxsize=1024)
def _higher_than(character: str) -> re.Pattern[str]:
    return re.compile(f"[^\\0-{re.escape(character)}]")


def ends(text: str, length: int) -> str:
    """Return the text, or only so many characters of each of its ends if it is longer than those together."""
    if len(text) <= 2 * length:
        return text
    return text[:length] + text[-length:]
