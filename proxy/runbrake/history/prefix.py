"""Notices what changes in the start of a conversation's requests, since a change there misses the provider's cache.

This runs at every step, so it parses nothing, and it knows the history by its size and its first messages alone. An
edit further in that keeps the size goes unnoticed.
"""

import re
import zlib
from collections.abc import Sequence
from itertools import takewhile

from runbrake.core.events import Prefix, PrefixChange
from runbrake.formats.body import Body
from runbrake.formats.documents import Raw
from runbrake.history.conversation import INSTRUCTION_FIELDS

_TOOL_FIELDS = ("tools", "functions", "toolConfig")
_SYSTEM_ROLE = re.compile(rb'"role"\s*:\s*"(?:system|developer)"')
_ROLE_WITHIN = 100
"""A message's role is looked for so near to either of its ends."""
_OPENING_MESSAGES = 3
_SETUP_END = 32_768
_MESSAGE_END = 2048
"""A checksum covers so many bytes at either end of a message, and `_SETUP_END` of the tools and the instructions."""
_CACHE_MARK_BYTES = 300
"""Clients move up to four cache marks among their messages, which changes their size by less than this."""


def outline(body: Body, messages: Sequence[Raw], is_chained: bool) -> Prefix:
    """Describe a request as the model reads it. A chained one does not show its history."""
    fields = body.fields
    tools = _checksum([fields[name] for name in _TOOL_FIELDS if name in fields])
    instructions = _checksum([fields[name] for name in INSTRUCTION_FIELDS if name in fields])
    if is_chained:
        return Prefix(tools, instructions)
    system = list(takewhile(_is_a_system_message, messages))
    opening = tuple(map(_unless_marked, messages[len(system) : len(system) + _OPENING_MESSAGES]))
    return Prefix(tools, instructions, _checksum(system), opening, len(messages), sum(map(len, messages)))


def change(earlier: Prefix, now: Prefix, messages: Sequence[Raw]) -> PrefixChange:
    """Name the first part of a request, in the order in which providers cache them, that differs from the last one."""
    if now.tools != earlier.tools:
        return "tools"
    if now.instructions != earlier.instructions:
        return "instructions"
    if not (now.messages and earlier.messages):
        return ""
    if now.system != earlier.system:
        return "instructions"
    size_of_the_same_messages = now.size - sum(map(len, messages[earlier.messages :]))
    if now.messages < earlier.messages or abs(size_of_the_same_messages - earlier.size) > _CACHE_MARK_BYTES:
        return "history"
    for before, after in zip(earlier.opening, now.opening, strict=False):
        if before and after and before != after:
            return "history"
    return ""


def _is_a_system_message(message: Raw) -> bool:
    data = memoryview(message)
    return bool(_SYSTEM_ROLE.search(data[:_ROLE_WITHIN]) or _SYSTEM_ROLE.search(data[-_ROLE_WITHIN:]))


def _unless_marked(message: Raw) -> int:
    """Return a checksum of a message's ends, or 0 if a cache mark stands there, which will move on."""
    ends = _ends(message, _MESSAGE_END)
    if b"cache_control" in ends or b"cachePoint" in ends:
        return 0
    return zlib.crc32(ends)


def _checksum(parts: list[Raw]) -> int:
    """Cover the length and both ends of each part."""
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(_ends(part, _SETUP_END), checksum + len(part))
    return checksum


def _ends(part: Raw, size: int) -> bytes:
    if len(part) <= size:
        return bytes(part)
    data = memoryview(part)
    return b"".join((data[:size], data[size:][-size:]))
