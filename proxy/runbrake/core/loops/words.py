"""Turns the text of a call or a result into bounded, lower-case bytes, and those into words.

Every pattern in this package is applied to such bytes, and takes linear time: repeats are bounded, or end a match.
"""

import re
from functools import lru_cache

_MAX_CHARACTERS = 32_768
"""A longer text is known by its two ends and its length."""
MAX_WORDED_BYTES = 4096
"""No more of a text is split into words."""
_MAX_NAME = 128
EDGE = 400
"""A harness puts its own fields this near to either end of a result."""

_JSON_KEY = re.compile(rb'"[\w-]{1,64}": ?')
ESCAPED_SPACE = re.compile(rb"\\[nrt]")
_ESCAPED_CHARACTER = re.compile(rb"\\{1,8}u([0-9a-f]{4})")
_PUNCTUATION_AS_SPACES = bytes(byte if byte > 127 or chr(byte).isalnum() else ord(" ") for byte in range(256))
_WIDE_PUNCTUATION = re.compile(rb"\xe2\x80.|\xe3\x80.|\xef\xbc[\x81-\x9f]|\xc2[\xa0\xab\xbb]", re.DOTALL)
_WORD_IN_A_NAME = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_WORD_OF_ONE_SCRIPT = re.compile(rb"[a-z0-9]+|[\x80-\xff]+")


def normalised(text: str) -> bytes:
    if len(text) > _MAX_CHARACTERS:
        half = _MAX_CHARACTERS // 2
        text = f"{text[:half]} {len(text)} {text[-half:]}"
    return text.encode("utf-8", "surrogatepass").lower()


def ends(text: bytes, size: int) -> bytes:
    """Return so many bytes from each end of a text."""
    if len(text) <= 2 * size:
        return text
    return text[:size] + b"\n" + text[-size:]


def split(text: bytes) -> list[bytes]:
    if b"\\" in text:
        text = ESCAPED_SPACE.sub(b" ", text)
        text = _ESCAPED_CHARACTER.sub(_unescaped, text)
    if text.isascii():
        return text.translate(_PUNCTUATION_AS_SPACES).split()
    # Some scripts have no spaces, so a name or a number in such a sentence is told apart by its script.
    return _WORD_OF_ONE_SCRIPT.findall(_WIDE_PUNCTUATION.sub(b" ", text))


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return normalised(chr(int(escape[1], 16)))


def of_values(text: bytes) -> set[bytes]:
    """Return a text's words. JSON's keys are left out, since they are the same whatever is said."""
    return set(split(_JSON_KEY.sub(b" ", text)))


@lru_cache(maxsize=256)
def of_a_name(name: str) -> tuple[str, ...]:
    """Return the words of a tool's name, whether signs or capitals set them apart."""
    return tuple(word.lower() for word in _WORD_IN_A_NAME.findall(name[-_MAX_NAME:]))


def is_plain(word: bytes) -> bool:
    """Tell a word from a number, and from a name with a digit in it, which may be an id."""
    return word.isalpha() or not word.isascii()
