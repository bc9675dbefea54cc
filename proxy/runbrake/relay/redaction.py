"""Takes credentials out of text. Tools and error pages echo them, in whichever encoding they have to hand."""

import base64
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from urllib.parse import unquote, unquote_plus

from runbrake.config.values import may_be_secret

REDACTED = "[redacted]"
SHORTEST_SECRET = 8
"""A shorter value would be found in innocent text, so it is taken out only where it follows its own name."""
MAX_SECRETS = 256
"""The bound on what one request makes runbrake look for. The longest values are the likeliest keys."""
_LONGEST_PATTERN = 4096

_SECRET_PARAMETER = re.compile(r"sig|code|pass|pwd|sess|sid$|jwt|cred|otp|ticket|nonce|assertion|hmac|sas$|bearer")
_WORD = re.compile(r"[0-9A-Za-z]+")
_NAMED_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&apos;"}


def in_headers(headers: Mapping[str, str]) -> Iterator[str]:
    """Yield what may be a credential in these headers, whole and in the parts that a server reads apart."""
    for name, value in headers.items():
        if not may_be_secret(name):
            continue
        for part in value.replace(";", " ").split():
            yield part
            # A cookie, and a parameter of a scheme such as Digest, is NAME=VALUE.
            inner = part.partition("=")[2].strip('",')
            yield inner
            yield unquote(inner)
        scheme, _, encoded = value.partition(" ")
        if scheme.lower() == "basic":
            with suppress(ValueError):
                yield from base64.b64decode(encoded).decode().split(":", 1)


def in_query(query: str) -> Iterator[str]:
    """Yield the values of the parameters whose names suggest a credential. `query` is encoded as it came."""
    for name, value in _parameters(query):
        if _is_secret_parameter(name):
            yield unquote(value)
            yield unquote_plus(value)


def _parameters(query: str) -> list[tuple[str, str]]:
    pairs = (pair.partition("=") for pair in query.split("&"))
    return [(name, value) for name, _, value in pairs if name and value]


def _is_secret_parameter(name: str) -> bool:
    name = unquote(name).lower()
    return may_be_secret(name) or bool(_SECRET_PARAMETER.search(name))


class Redactor:
    def __init__(self, secrets: Iterable[str], query: str = "") -> None:
        """With `query`, an echo of the request's URL also loses each value that could be a credential by any name."""
        long_enough = {secret for secret in secrets if len(secret) >= SHORTEST_SECRET}
        self._secrets = sorted(long_enough, key=len, reverse=True)[:MAX_SECRETS]
        self._parameters = [
            (name, value)
            for name, value in _parameters(query)
            if len(value) >= SHORTEST_SECRET or _is_secret_parameter(name)
        ][:MAX_SECRETS]

    def text(self, text: str) -> str:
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
    if longest_word == secret or len(secret) > _LONGEST_PATTERN:
        return text.replace(secret, replacement)
    pattern = "".join(map(_any_spelling, secret))
    return re.sub(pattern, lambda _: replacement, text)


def _any_spelling(character: str) -> str:
    """Return a pattern for a character as it is, or escaped for a URL (once or twice), for JSON or for HTML."""
    if _WORD.fullmatch(character):
        return character
    code = ord(character)
    in_a_url = "".join(f"%(?:25)?{byte:02x}" for byte in character.encode("utf-8", "replace"))
    spellings = [in_a_url, rf"\\{{1,2}}u{code:04x}", f"&#{code};", f"&#x{code:x};"]
    if character in _NAMED_ENTITIES:
        spellings.append(_NAMED_ENTITIES[character])
    if character == " ":
        spellings.append(r"\+")
    spellings.append(rf"\\{{0,3}}{re.escape(character)}")
    return f"(?i:{'|'.join(spellings)})"
