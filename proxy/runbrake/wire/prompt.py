"""How many input tokens a request can have, before any provider has counted them."""

import string
import zlib
from collections.abc import Iterator, Mapping
from functools import cached_property

from runbrake.wire.base import Body
from runbrake.wire.documents import Raw, as_object, dumps, join_list, loads

IMAGE_TOKENS = 5000
BYTES_PER_TOKEN = 3
"""Of plain words, with caution: English averages over four."""
FILE_BYTES_PER_TOKEN = 10
"""Of a document or a recording in base64."""
_REWRITTEN_TAIL = 3
"""Clients move cache marks among their last messages, so a request is also remembered without them."""
_NOT_READ_BY_THE_MODEL = ("messages", "stream", "stream_options", "max_tokens", "max_completion_tokens", "metadata")
_PLAIN = (string.ascii_lowercase + " ").encode()
_IMAGES, _FILES = ("image", "image_url"), ("document", "file", "input_audio")


class Prompt:
    """A request with the history that the model will see."""

    def __init__(self, body: Body, messages: list[Raw], edited: bool = False, overhead: int = 0) -> None:
        self.body = body
        self._messages = messages
        self._edited = edited
        self._overhead = overhead
        self._rest = [value for key, value in sorted(body.fields.items()) if key not in _NOT_READ_BY_THE_MODEL]

    @property
    def changes(self) -> dict[str, Raw]:
        return {"messages": join_list(self._messages)} if self._edited else {}

    @property
    def rough(self) -> int:
        """Quickly, for a call that no ceiling bounds. A message of over 100 KB is taken to be mostly base64."""
        sizes = [min(len(part), 100_000 + len(part) // 100) for part in (*self._rest, *self._messages)]
        return sum(sizes) // BYTES_PER_TOKEN + 1

    @cached_property
    def _checksums(self) -> list[str]:
        """Of each prefix: the other fields, then each further message."""
        crc, size, found = zlib.crc32(b"".join(self._rest)), 0, []
        for message in self._messages:
            crc, size = zlib.crc32(message, crc), size + len(message)
            found.append(f"{size}:{crc}")
        return found

    @property
    def marks(self) -> tuple[str, ...]:
        """What to remember this request by, once the provider has reported its count. Empty if no ceiling asked."""
        if "_checksums" not in vars(self):
            return ()
        return (*self._checksums[-1 - _REWRITTEN_TAIL : -_REWRITTEN_TAIL], *self._checksums[-1:])

    def _split(self, counts: Mapping[str, int]) -> tuple[int, list[Raw]]:
        """The tokens that are known, and the parts that they do not cover."""
        for at in reversed(range(len(self._messages))):
            if (count := counts.get(self._checksums[at])) is not None:
                return count, self._messages[at + 1 :]
        return self._overhead, [*self._rest, *self._messages]

    def bound(self, counts: Mapping[str, int]) -> tuple[int, int]:
        """One token a byte of new text. Also returns that part, which is the loose one."""
        known, new = self._split(counts)
        loose = sum(len(text) + images * IMAGE_TOKENS + files for text, images, files in map(_without_media, new))
        return known + loose, loose

    def estimate(self, counts: Mapping[str, int]) -> int:
        """Cautious, and no bound. Digits, capitals, symbols and other scripts take more tokens than plain words."""
        tokens, new = self._split(counts)
        for text, images, files in map(_without_media, new):
            dense = len(text.translate(None, _PLAIN))
            tokens += (len(text) - dense) // BYTES_PER_TOKEN + dense * 3 // 4 + 1
            tokens += images * IMAGE_TOKENS + files // FILE_BYTES_PER_TOKEN
        return tokens


def _without_media(part: Raw) -> tuple[bytes, int, int]:
    """Its text, the number of its images, and the size of its files."""
    data = bytes(part)
    if not any(b'"%s"' % kind.encode() in data for kind in (*_IMAGES, *_FILES)):
        return data, 0, 0
    try:
        whole = loads(data)
    except ValueError:
        return data, 0, 0
    images = files = 0
    for block in _blocks(whole):
        is_text = as_object(block.get("source")).get("type") in ("text", "content")
        if block.get("type") in _IMAGES or (block.get("type") in _FILES and not is_text):
            images += block["type"] in _IMAGES
            files += len(dumps(block)) if block["type"] in _FILES else 0
            block.clear()
    return dumps(whole), images, files


def _blocks(message: object, depth: int = 2) -> Iterator[dict[str, object]]:
    """The parts of a message, and of the results in it."""
    content = as_object(message).get("content")
    for block in map(as_object, content if depth and isinstance(content, list) else ()):
        yield from _blocks(block, depth - 1)
        yield block
