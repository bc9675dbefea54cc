"""Notices what changes in the start of a conversation's requests, since a change there misses the provider's cache.

This runs at every step, so it parses nothing, and it knows the history by its size and its first messages alone. An
edit further in that keeps the size goes unnoticed.
"""

import re
import zlib
from collections.abc import Iterable, Sequence
from itertools import takewhile

from runbrake.core.events import Prefix, PrefixChange
from runbrake.formats.body import Body
from runbrake.formats.documents import Raw
from runbrake.history.conversation import INSTRUCTION_FIELDS
from runbrake.history.prompt import REWRITTEN_TAIL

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
    tools = _checksum((body.fields.get(field, b"") for field in _TOOL_FIELDS), _SETUP_END)
    instructions = _checksum((body.fields.get(field, b"") for field in INSTRUCTION_FIELDS), _SETUP_END)
    if is_chained:
        return Prefix(tools, instructions)
    system = list(takewhile(_is_a_system_message, messages))
    history = messages[len(system) :]
    opening = 0
    if len(history) >= _OPENING_MESSAGES + REWRITTEN_TAIL:
        opening = _checksum(history[:_OPENING_MESSAGES], _MESSAGE_END)
    return Prefix(tools, instructions, _checksum(system, _SETUP_END), opening, len(messages), sum(map(len, messages)))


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
    if earlier.opening and now.opening != earlier.opening:
        return "history"
    return ""


def _is_a_system_message(message: Raw) -> bool:
    data = memoryview(message)
    return bool(_SYSTEM_ROLE.search(data[:_ROLE_WITHIN]) or _SYSTEM_ROLE.search(data[-_ROLE_WITHIN:]))


def _checksum(parts: Iterable[Raw], end: int) -> int:
    """Sum up the length and both ends of each part."""
    checksum = 0
    for part in filter(len, parts):
        data = memoryview(part)
        checksum = zlib.crc32(data[:end], checksum + len(data))
        checksum = zlib.crc32(data[end:][-end:], checksum)
    return checksum
