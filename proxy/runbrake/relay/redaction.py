"""Takes credentials out of text. Tools and error pages echo them, in whichever encoding they have to hand."""

import base64
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from urllib.parse import quote, unquote, unquote_plus

from runbrake.config.values import may_be_secret

REDACTED = "[redacted]"
SHORTEST_SECRET = 8
"""A shorter value would be found in innocent text, so it is taken out only where it follows its own name."""
MAX_SECRETS = 256
"""The bound on what one request makes runbrake look for. The longest values are the likeliest keys."""
MAX_BODY_BYTES = 64 * 2**10
"""How much of a tool's request body is searched for credentials."""
_LONGEST_PATTERN = 256
"""A pattern for a longer secret would be slow to compile, so that is found only plain or escaped for a URL."""

_SECRET_NAME = re.compile(
    r"(?<![a-z])(sig|code|pass|pwd|otp|sid|sas|jwt)(?![a-z])|sess(ion|id)|passw|passc|cred(s|ential)"
    r"|ticket|nonce|assertion|hmac|bearer"
)
_AWS_SIGNATURE = re.compile(r"AWS4-\S+ Credential=([^/]+)")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_JSON_FIELD = re.compile(r'"([\w-]{1,64})"\s*:\s*"([^\s"\\]+)"')
_ORDINARY_VALUE = re.compile(r"[A-Z]?[a-z]+|.*\s.*", re.DOTALL)
_WORD = re.compile(r"[0-9A-Za-z]+")
_BACKSLASH = r"(?:\\|%(?:25)?5c|&#92;|&#x5c;)"
_NAMED_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&apos;"}


@lru_cache(maxsize=256)
def _suggests_a_secret(name: str) -> bool:
    """This is wider than `may_be_secret`, which also decides what a config may say."""
    return may_be_secret(name) or _SECRET_NAME.search(_CAMEL_HUMP.sub("_", name).lower()) is not None


def aws_access_key(authorization: str) -> str:
    """Return the id of the access key in an AWS signature, or nothing if this is another kind of credential."""
    found = _AWS_SIGNATURE.match(authorization)
    return found[1] if found else ""


def in_headers(headers: Mapping[str, str]) -> Iterator[str]:
    """Yield what may be a credential in these headers, whole and in the parts that a server reads apart."""
    for name, value in headers.items():
        if not _suggests_a_secret(name):
            continue
        # The rest of an AWS signature lists the names of headers, which innocent text has too.
        access_key = aws_access_key(value)
        if access_key:
            yield access_key
            continue
        for part in value.replace(";", " ").split():
            yield part
            # A cookie, and a parameter of a scheme such as Digest, is NAME=VALUE.
            inner = part.partition("=")[2].strip('",')
            if inner:
                yield inner
                yield unquote(inner)
        if value[:6].lower() == "basic ":
            with suppress(ValueError):
                user, _, password = base64.b64decode(value[6:]).decode().partition(":")
                # Some APIs take the key as the user's name, with a dummy password or none.
                yield password if len(password) >= SHORTEST_SECRET else user


def in_query(query: str) -> Iterator[str]:
    """Yield the values of the parameters whose names suggest a credential. `query` is encoded as it came."""
    for name, value in _parameters(query):
        if _suggests_a_secret(unquote(name)):
            yield unquote(value)
            yield unquote_plus(value)


def in_body(body: bytes) -> Iterator[str]:
    """Yield the same for the fields of a form or of JSON. A value with spaces is prose or source code."""
    text = body[:MAX_BODY_BYTES].decode("utf-8", "replace")
    if text.lstrip().startswith(("{", "[")):
        yield from (value for name, value in _JSON_FIELD.findall(text) if _suggests_a_secret(name))
    else:
        yield from in_query(text)


def with_pieces(secrets: Iterable[str]) -> Iterator[str]:
    """Yield each secret and, of a long one, pieces that are short enough to be found in any spelling."""
    for secret in secrets:
        yield secret
        if len(secret) > _LONGEST_PATTERN:
            count = math.ceil(len(secret) / _LONGEST_PATTERN)
            ends = [len(secret) * index // count for index in range(count + 1)]
            yield from (secret[start:end] for start, end in pairwise(ends))


def _parameters(query: str) -> list[tuple[str, str]]:
    if not query:
        return []
    pairs = (pair.partition("=") for pair in query.split("&"))
    return [(name[:_LONGEST_PATTERN], value) for name, _, value in pairs if name and value]


def _could_be_a_secret(name: str, value: str) -> bool:
    if _suggests_a_secret(unquote(name)):
        return True
    return len(value) >= SHORTEST_SECRET and not _ORDINARY_VALUE.fullmatch(unquote_plus(value))


class Redactor:
    def __init__(self, secrets: Iterable[str], query: str = "") -> None:
        """With `query`, an echo of the request's URL also loses each value that could be a credential by any name."""
        long_enough = {secret for secret in secrets if len(secret) >= SHORTEST_SECRET}
        self._secrets = sorted(long_enough, key=len, reverse=True)[:MAX_SECRETS]
        self._parameters = [pair for pair in _parameters(query) if _could_be_a_secret(*pair)][:MAX_SECRETS]

    def text(self, text: str) -> str:
        for name, value in self._parameters:
            text = text.replace(f"{name}={value}", f"{name}={REDACTED}")
        for secret in self._secrets:
            text = _replace(text, secret, REDACTED)
        for name, value in self._parameters:
            text = _replace(text, f"{name}={unquote(value)}", f"{name}={REDACTED}")
        return text

    def data(self, data: bytes) -> bytes:
        if not self._secrets:
            return data
        # Latin-1 maps each byte to one character and back, so all else in the data stays as it is.
        return self.text(data.decode("latin-1")).encode("latin-1")


def _replace(text: str, secret: str, replacement: str) -> str:
    # No encoding changes letters and digits, so most texts are cleared by one look for the longest run of them.
    longest_word = max(_WORD.findall(secret), key=len, default="")
    if longest_word not in text:
        return text
    text = text.replace(secret, replacement)
    if longest_word == secret:
        return text
    if len(secret) > _LONGEST_PATTERN or not longest_word:
        return text.replace(quote(secret, safe="", errors="replace"), replacement)
    return re.sub(_any_spelling(secret), lambda _: replacement, text)


def _any_spelling(secret: str) -> str:
    """Return a pattern for the secret as it is, or escaped for a URL (once or twice), for JSON or for HTML.

    No part of the pattern backtracks, since a model or an agent chooses the secret and a tool the text.
    """
    pattern = ""
    for backslashes, character in re.findall(r"(\\*)([^\\])", secret):
        is_plain = _WORD.fullmatch(character)
        if backslashes or not is_plain:
            # Each level of JSON doubles the backslashes, and may put one more before a symbol.
            pattern += f"(?i:{_BACKSLASH}{{0,{4 * len(backslashes) + 3}}}+)"
        pattern += character if is_plain else f"(?i:(?>{'|'.join(_spellings(character))}))"
    return pattern


def _spellings(symbol: str) -> Iterator[str]:
    """Yield patterns for a character that is no letter or digit, without any backslash before it."""
    yield "".join(f"%(?:25)?{byte:02x}" for byte in symbol.encode("utf-8", "replace"))
    yield f"u{ord(symbol):04x}"
    yield f"&#{ord(symbol)};"
    yield f"&#x{ord(symbol):x};"
    if symbol in _NAMED_ENTITIES:
        yield _NAMED_ENTITIES[symbol]
    if symbol == " ":
        yield r"\+"
    yield re.escape(symbol)
