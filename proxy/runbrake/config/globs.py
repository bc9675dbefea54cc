"""Compares globs with each other. `fnmatch` only compares a glob with a name."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

_WILDCARD = re.compile(r"[*?[]")
# A token is a class such as `[a-z]`, as `fnmatch` reads it, or else one character.
_TOKEN = re.compile(r"\[!?+\]?+[^\]]*\]|.", re.DOTALL)
# No real name holds this character, so only a wildcard matches it.
_FILLER = "\0"
_ASCII = "".join(map(chr, range(128)))


def is_glob(key: str) -> bool:
    return bool(_WILDCARD.search(key))


def matches(key: str, name: str) -> bool:
    """Say whether a key is this name, or a glob that matches it."""
    return key == name or fnmatchcase(name, key)


def any_matches(keys: Iterable[str], name: str) -> bool:
    return any(matches(key, name) for key in keys)


def is_within(narrow: str, wide: str) -> bool:
    """Say whether `wide` is sure to match every name that `narrow` matches."""
    tokens = _TOKEN.findall(narrow)
    # These are the numbers of `narrow`'s tokens that the part of `wide` read so far can stand for.
    covered = {0}
    for token in _TOKEN.findall(wide):
        if token == "*":
            covered = set(range(min(covered), len(tokens) + 1))
        else:
            covered = {at + 1 for at in covered if at < len(tokens) and _token_is_within(tokens[at], token)}
        if not covered:
            return False
    return len(tokens) in covered


def _token_is_within(narrow: str, wide: str) -> bool:
    if narrow == "*":
        return False
    if wide in ("?", narrow):
        return True
    if narrow == "?" or narrow.startswith("[!"):
        return False
    if len(narrow) == 1:
        return fnmatchcase(narrow, wide)
    return narrow.isascii() and all(fnmatchcase(each, wide) for each in _ASCII if fnmatchcase(each, narrow))


def common_name(first: str, second: str) -> str | None:
    """Return a name that both keys match, or None if there is none.

    Where it can, the name has a filler for each `*`, so that a narrower glob does not match it by chance.
    """
    for name, other in ((first, second), (second, first)):
        if not is_glob(name):
            return name if matches(other, name) else None

    # This is a depth-first search over a position in each glob. The empty token stands for a glob's end.
    left = [*_TOKEN.findall(first), ""]
    right = [*_TOKEN.findall(second), ""]
    pending = [(0, 0, "")]
    seen = set()
    while pending:
        at_left, at_right, name = pending.pop()
        if (at_left, at_right) in seen:
            continue
        seen.add((at_left, at_right))
        if not left[at_left] and not right[at_right]:
            return name
        for left_step, right_step, text in _moves(left[at_left], right[at_right]):
            pending.append((at_left + left_step, at_right + right_step, name + text))
    return None


def _moves(left: str, right: str) -> list[tuple[int, int, str]]:
    """List the ways past two tokens, the best last. Each has a step in either glob, and the text that it matches."""
    if left == right == "*":
        # The text is long, so that a few `?` in some other glob do not match it.
        text = _FILLER * 20
        return [(1, 0, text), (0, 1, text)]
    moves = []
    if left == "*":
        moves.append((1, 0, ""))
    if right == "*":
        moves.append((0, 1, ""))
    candidates = _FILLER + left + right
    if len(left) > 1 or len(right) > 1:
        # A class can match characters that it does not spell out.
        candidates += _ASCII
    for character in candidates:
        if fnmatchcase(character, left) and fnmatchcase(character, right):
            # A `*` stays where it is, since it can match more.
            moves.append((int(left != "*"), int(right != "*"), character))
            break
    return moves
