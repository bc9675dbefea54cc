"""Checks settings that hold `${VAR}` or `${file:PATH}`. A value may be a key, so no message quotes one."""

import re

REFERENCE = re.compile(r"\$\{(?:file:(?P<file>[^{}]+)|(?P<variable>[A-Za-z_][A-Za-z0-9_]*))\}")


def is_sendable(value: str) -> bool:
    return value.isascii() and value.isprintable()


def checked(template: str, what: str = "a header's value") -> str:
    """Return the template without the space around it, or raise ValueError with what is wrong with it."""
    rest = REFERENCE.sub("", template.strip())
    # A reference that is malformed, or written as `$NAME`, would be sent as it stands.
    if "${" in rest or re.search(r"(?:^|\s)\$[A-Z_]{2}", rest):
        raise ValueError("write a variable as ${NAME}, and a file as ${file:PATH}")
    if not is_sendable(rest):
        raise ValueError(f"{what} must be printable ASCII on one line")
    return template.strip()
