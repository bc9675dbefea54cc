"""A pod's labels, from the file that the Kubernetes downward API writes."""

import re
from argparse import ArgumentTypeError
from pathlib import Path

NAME = r"[A-Za-z0-9][A-Za-z0-9._/-]{0,127}"
_OF_ONE_POD = re.compile(
    r"pod-template-(hash|generation)|controller-(uid|revision-hash)|job-name"
    r"|(batch|statefulset|apps|topology)\.kubernetes\.io/.*"
)
"""Set by controllers. The ledger has a row for each set of labels, so these would give it one for each pod."""


def one(text: str) -> tuple[str, str]:
    found = re.fullmatch(rf"({NAME})=(.{{1,200}})", text.strip())
    if not found or not found[2].isprintable():
        raise ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return found[1], found[2]


def from_file(path: str) -> list[tuple[str, str]]:
    try:
        lines = Path(path).read_text("utf-8-sig").splitlines()
    except (OSError, ValueError) as error:
        raise ArgumentTypeError(f"cannot read {path}: {getattr(error, 'strerror', 'it is not UTF-8')}") from None
    pairs = (
        one(re.sub(r'="(.*)"$', r"=\1", line.strip())) for line in lines if line.strip() and not line.endswith('=""')
    )
    return [(key, value) for key, value in pairs if not _OF_ONE_POD.fullmatch(key)]
