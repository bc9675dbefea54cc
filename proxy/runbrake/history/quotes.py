"""Tells that a request quotes a reply, from checksums of that reply alone.

A strong digest for each place at which a quote could start would take more room than the reply. So a reply is cut into
overlapping **passages**, a little shorter than a quote and `STRIDE` characters apart. Each quote holds one of them
whole. One more byte for each of the quotes around a passage then shows whether the text goes on for long enough.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from hashlib import blake2b
from itertools import accumulate, product
from operator import xor
from typing import NamedTuple

from runbrake.history.landmarks import Landmarks, Scale, ends, low_bytes
from runbrake.history.profile import Profile

SHORTEST_QUOTE = 200
STRIDE = 10
REPLY_END = 8000
"""So many characters of each end of a reply can be quoted."""
REQUEST_END = 24_000
"""A quote is looked for within so many characters of either end of a request's text."""
MAX_REPEATS = 16
"""A text that says one thing over and over has one key in many places. So many of them are tried."""
_PASSAGE = SHORTEST_QUOTE - STRIDE + 1
_SCALE = Scale(window=_PASSAGE - 60, key_length=60)
_SCRAMBLE = bytes(sorted(range(256), key=lambda byte: blake2b(bytes([byte])).digest()))
"""It maps each byte to another that looks random, and no two to the same."""


class Passage(NamedTuple):
    offset: int
    """How far into the passage its landmark stands."""
    digest: str
    checks: bytes
    """A checksum of each of the `STRIDE` quotes that hold the passage. The last starts where the passage does."""


def passages_of(reply: str, request: Profile) -> dict[int, list[Passage]]:
    """Return the reply's passages by the keys of their landmarks, less those that repeat its request."""
    text = ends(reply, REPLY_END)
    if len(text) < SHORTEST_QUOTE:
        return {}
    starts = range(0, len(text) - _PASSAGE + 1, STRIDE)
    # The reply may repeat a document that cannot be seen here. Its first words are the most likely to be its own.
    if request.has_unread_input:
        starts = starts[:1]

    landmarks = Landmarks(text, _SCALE)
    starts_by_landmark = defaultdict(list)
    for start, landmark in zip(starts, landmarks.of_windows(starts), strict=True):
        starts_by_landmark[landmark].append(start)

    checks = _checks(text, range(1 - STRIDE, starts[-1] + 1))
    found: dict[int, list[Passage]] = defaultdict(list)
    for landmark, own_starts in starts_by_landmark.items():
        if request.holds(landmarks.text_at(landmark)):
            continue
        passages = found[landmarks.key(landmark)]
        for start in own_starts:
            passages.append(Passage(landmark - start, _digest(text, start), checks[start : start + STRIDE]))
    return {key: list(dict.fromkeys(passages))[:MAX_REPEATS] for key, passages in found.items()}


class Quotes:
    """Compares a request with the passages that are filed under its `keys`."""

    def __init__(self, request: Profile) -> None:
        self._request = request
        self._digests: dict[int, str] = {}

    @cached_property
    def _text(self) -> str:
        return ends(self._request.text, REQUEST_END)

    @cached_property
    def keys(self) -> dict[int, list[int]]:
        return Landmarks(self._text, _SCALE).by_key()

    def quoted(self, filed: Iterable[tuple[int, str, Iterable[Passage]]]) -> list[set[str]]:
        """Return, for each stretch of the request that is a quote, the trajectories whose replies have it.

        `filed` has a key, a trajectory, and that trajectory's passages under the key.
        """
        by_stretch = defaultdict(set)
        for key, trajectory, passages in filed:
            for landmark, passage in product(self.keys[key][:MAX_REPEATS], passages):
                start = landmark - passage.offset
                if start >= 0 and self._has_at(start, passage):
                    by_stretch[start // SHORTEST_QUOTE].add(trajectory)
        # Two replies with the same text are cut into passages at different places, so neighbours count too.
        nobody: set[str] = set()
        return [own | by_stretch.get(at - 1, nobody) | by_stretch.get(at + 1, nobody) for at, own in by_stretch.items()]

    def _has_at(self, start: int, passage: Passage) -> bool:
        if start not in self._digests:
            self._digests[start] = _digest(self._text, start)
        if self._digests[start] != passage.digest:
            return False
        firsts = range(start + 1 - STRIDE, start + 1)
        last_whole = len(self._text) - SHORTEST_QUOTE
        compared = zip(firsts, _checks(self._text, firsts), passage.checks, strict=False)
        return any(0 <= first <= last_whole and own == filed for first, own, filed in compared)


def _digest(text: str, start: int) -> str:
    return blake2b(text[start : start + _PASSAGE].encode("utf-8", "surrogatepass"), digest_size=6).hexdigest()


def _checks(text: str, firsts: range) -> bytes:
    """Return a byte for the quote that starts at each of these positions. It means nothing if the text has no room."""
    # This runs for every character of a reply, so no loop is in Python. The checksum of a stretch is the XOR of its
    # scrambled bytes, and so of two running totals.
    missing = max(0, -firsts.start)
    data = bytes(missing) + low_bytes(text[firsts.start + missing : firsts.stop + SHORTEST_QUOTE])
    scrambled = data.ljust(len(firsts) + SHORTEST_QUOTE, b"\0").translate(_SCRAMBLE)
    totals = bytes(accumulate(scrambled, xor, initial=0))
    return bytes(map(xor, totals[: len(firsts)], totals[SHORTEST_QUOTE:]))
