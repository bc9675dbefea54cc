"""How many input tokens a request can have, before any provider has counted them."""

import string
import zlib
from collections.abc import Mapping
from functools import cached_property
from itertools import accumulate

from runbrake.core.events import REPLY_MARK
from runbrake.core.types import digest
from runbrake.formats import media
from runbrake.formats.base import CostParams
from runbrake.formats.body import Body
from runbrake.formats.documents import Raw, as_object, dumps, loads_object

IMAGE_TOKENS, USUAL_IMAGE_TOKENS, SMALL_IMAGE_TOKENS = 5000, 1500, 100
BYTES_PER_TOKEN = 3
"""Of plain words, with caution: English averages over four."""
FILE_BYTES_PER_TOKEN = 100
"""Of a document or a recording in base64."""
_TAIL = "tail "
_REWRITTEN_TAIL = 3
"""Clients move cache marks among their last messages, so a request is also remembered without them."""
_NOT_READ_BY_THE_MODEL = (
    *("messages", "input", "contents", "stream", "stream_options", "metadata", "client_metadata"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens"),
)
_PLAIN = (string.ascii_lowercase + " ").encode()
UNSEEN_TOKENS = 1_000_000
"""The bound on input that the provider has stored, and that runbrake has no count of."""


class Prompt:
    """A request with the history that the model will see."""

    def __init__(self, body: Body, messages: list[Raw], changes: dict[str, Raw], parent: str = "") -> None:
        self.changes = changes
        self.messages = messages
        self._parent = parent
        self._rest = [value for key, value in sorted(body.fields.items()) if key not in _NOT_READ_BY_THE_MODEL]

    @property
    def rough(self) -> int:
        """Quickly, for a call that no ceiling bounds. A message of over 100 KB is taken to be mostly base64."""
        sizes = list(map(len, (*self._rest, *self.messages)))
        if max(sizes, default=0) > 100_000:
            sizes = [min(size, 100_000 + size // 100) for size in sizes]
        return sum(sizes) // BYTES_PER_TOKEN + 1

    @cached_property
    def _checksums(self) -> list[tuple[int, int]]:
        """Of each prefix: the other fields, then each further message."""
        crc = zlib.crc32(b"".join(self._rest))
        return list(
            zip(
                accumulate(map(len, self.messages)),
                [crc := zlib.crc32(each, crc) for each in self.messages],
                strict=True,
            )
        )

    def _mark(self, at: int, kind: str = "") -> str:
        size, crc = self._checksums[at]
        return f"{kind}{size}:{crc}"

    def marks(self, reply_id: str) -> tuple[str, ...]:
        """What to remember this request by, once the provider has reported its count."""
        own = [
            self._mark(-1 - back, kind)
            for back, kind in ((_REWRITTEN_TAIL, _TAIL), (0, ""))
            if back < len(self.messages)
        ]
        return (*own, *([REPLY_MARK + digest(reply_id)] if reply_id else []))

    def _split(self, counts: Mapping[str, int], cost_params: CostParams, kind: str = "") -> tuple[int, list[Raw], bool]:
        """The tokens that are known, the parts that they do not cover, and whether there is more that is unseen."""
        for at in reversed(range(len(self.messages) if counts else 0)):
            if (count := counts.get(self._mark(at, kind))) is not None:
                return count, self.messages[at + 1 :], cost_params.unseen_input
        inherited = counts.get(REPLY_MARK + digest(self._parent)) if self._parent else 0
        return (
            cost_params.overhead + (inherited or 0),
            [*self._rest, *self.messages],
            cost_params.unseen_input or inherited is None,
        )

    def _bound(self, counts: Mapping[str, int], cost_params: CostParams, kind: str = "") -> tuple[int, int]:
        known, new, unseen = self._split(counts, cost_params, kind)
        loose = sum(len(text) + len(images) * IMAGE_TOKENS + files for text, images, files in map(_without_media, new))
        return known, loose + UNSEEN_TOKENS * unseen

    def bound(self, counts: Mapping[str, int], cost_params: CostParams) -> tuple[int, int]:
        """One token a byte of new text. Also returns the part of that bound which is loose."""
        known, loose = self._bound(counts, cost_params)
        if (
            known == cost_params.overhead
            and counts
            and (by_tail := sum(self._bound(counts, cost_params, _TAIL))) < known + loose
        ):
            return by_tail, by_tail  # a tail mark has the count of a longer request, so all of this is loose
        return known + loose, loose

    def estimate(self, counts: Mapping[str, int], cost_params: CostParams) -> int:
        """Cautious, and no bound. Digits, capitals, symbols and other scripts take more tokens than plain words."""
        tokens, new, _ = self._split(counts, cost_params)
        for text, images, files in map(_without_media, new):
            dense = len(text.translate(None, _PLAIN))
            tokens += (len(text) - dense) // BYTES_PER_TOKEN + dense * 3 // 4 + 1
            tokens += sum(images) + files // FILE_BYTES_PER_TOKEN
        return tokens


def _without_media(part: Raw) -> tuple[bytes, list[int], int]:
    """Its text, the usual tokens of each of its images, and the size of its files."""
    whole = loads_object(part) if media.MARKER.search(part) else None
    images, files = [], 0
    for is_image, block in list(media.media_in(whole or {})):
        if as_object(block.get("source")).get("type") in ("text", "content"):
            continue
        if is_image:
            is_small = "low" in (block.get("detail"), as_object(block.get("image_url")).get("detail"))
            images.append(SMALL_IMAGE_TOKENS if is_small else USUAL_IMAGE_TOKENS)
        else:
            files += len(dumps(block))
        block.clear()
    return dumps(whole) if whole else bytes(part), images, files
