"""Header values with `${VAR}` and `${file:PATH}`. No message here quotes a value."""

import re

REFERENCE = re.compile(r"\$\{(?:file:(?P<file>[^{}]+)|(?P<variable>[A-Za-z_][A-Za-z0-9_]*))\}")


def is_sendable(value: str) -> bool:
    return value.isascii() and value.isprintable()


def checked(template: str) -> str:
    rest = REFERENCE.sub("", template.strip())
    if "${" in rest or re.search(r"(?:^|\s)\$[A-Z_]{2}", rest):
        raise ValueError("write a variable as ${NAME}, and a file as ${file:PATH}")
    if not is_sendable(rest):
        raise ValueError("a header's value must be printable ASCII on one line")
    return template.strip()
