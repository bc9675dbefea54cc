"""Checks a tree's keys against the models: letter case, misspellings and empty values."""

from difflib import get_close_matches
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from runbrake.config.tree import Mistake, Node, quoted
from runbrake.config.values import Model, suggestion

_SECRET_KEYS = ("url", "secret")


def tidy(node: Node, shape: Any, mistakes: list[Mistake]) -> None:
    """Put the models' own keys in lower case, and report and drop the keys that they do not have.

    `shape` is the type that the node will be validated as. The node is changed in place.
    """
    shape = _bare(shape)
    if isinstance(shape, type) and issubclass(shape, Model) and isinstance(node.value, dict):
        node.value = _known_entries(node.value, shape, mistakes)
    elif get_origin(shape) is dict:
        for entry in node.entries.values():
            tidy(entry, get_args(shape)[1], mistakes)
    elif get_origin(shape) is tuple:
        # One scalar may stand for a list of one.
        if isinstance(node.value, str):
            node.value = [Node(node.place, node.value)]
        for item in node.items:
            tidy(item, get_args(shape)[0], mistakes)


def report_empty(node: Node, key: str, mistakes: list[Mistake]) -> None:
    """Report each empty value under a node, which is the value of `key`."""
    if node.value is None:
        mistakes.append(Mistake(node.place, f"{quoted(key)} has an empty value; give it one, or leave it out"))
    for name, entry in node.entries.items():
        # A secret in braces is read as a key with no value.
        report_empty(entry, key if key in _SECRET_KEYS else name, mistakes)
    for item in node.items:
        report_empty(item, key, mistakes)


def _known_entries(entries: dict[str, Node], model: type[Model], mistakes: list[Mistake]) -> dict[str, Node]:
    kept: dict[str, Node] = {}
    for written, entry in entries.items():
        key = written.strip().lower()
        if key not in model.model_fields:
            hint = suggestion(key, list(model.model_fields))
            # YAML reads `{steps:3}` as one key.
            if ":" in key:
                hint = "put a space after the colon"
            problem = f"unknown key {quoted(written)}"
            if model.holds_secrets and not _is_a_misspelling(key, model):
                problem = "an unknown key, which is not shown since it may be a secret"
            mistakes.append(Mistake(entry.place, f"{problem}; {hint}"))
        elif key in kept:
            mistakes.append(Mistake(entry.place, f"duplicate key {key!r}, first set on line {kept[key].place.line}"))
        else:
            tidy(entry, model.model_fields[key].annotation, mistakes)
            kept[key] = entry
    return kept


def _is_a_misspelling(key: str, model: type[Model]) -> bool:
    return key.isalpha() and bool(get_close_matches(key, list(model.model_fields)))


def _bare(shape: Any) -> Any:
    """Strip `Annotated` and `| None` from a type."""
    while get_origin(shape) in (Annotated, Union, UnionType):
        shape = next(part for part in get_args(shape) if part is not NoneType)
    return shape
