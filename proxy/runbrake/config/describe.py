"""Writes the config's JSON Schema and its reference, from the models and the docstrings of their fields."""

import ast
import inspect
import re
from collections.abc import Iterator
from itertools import pairwise
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from runbrake.config import actions, budgets, conditions, values
from runbrake.config.rules import Rule
from runbrake.config.schema import Config

Schema = dict[str, Any]

# An amount may be written as text, such as `200k` or `$5`, so the schema only asks that it hold a digit.
_AS_WRITTEN = {"type": ["number", "string"], "minimum": 0, "pattern": r"\d"}
_DURATION = {"type": "string", "pattern": r"\d\s*[A-Za-z]"}
_SCALARS: dict[object, tuple[str, Schema]] = {
    values.read_count: ("count", _AS_WRITTEN | {"type": ["integer", "string"]}),
    values.read_size: ("size", _AS_WRITTEN | {"type": ["integer", "string"]}),
    values.read_size_limit: ("size", _AS_WRITTEN | {"type": ["integer", "string"], "pattern": r"\d|^unlimited$"}),
    values.read_money: ("money", _AS_WRITTEN),
    values.read_number: ("number", _AS_WRITTEN),
    values.read_signed_number: ("number", {"type": ["number", "string"], "pattern": r"\d"}),
    values.read_share: ("share", _AS_WRITTEN),
    values.read_duration: ("duration", _DURATION),
    budgets.read_period: ("period", {"anyOf": [{"enum": list(budgets.CALENDAR)}, _DURATION]}),
}
"""For each function that reads a scalar, the word for it in the reference, and its schema."""
_BOUNDS = (("ge", "minimum", "from"), ("le", "maximum", "up to"))
"""Each bound as pydantic, JSON Schema and the reference name it."""
_MARKDOWN_LINK = re.compile(r"\[(.+?)\]\(.+?\)")


class _Kind(NamedTuple):
    """What kind of value a key takes."""

    words: str
    schema: Schema
    model: type[BaseModel] | None = None
    """The section that the value is, or that it holds."""


class _Key(NamedTuple):
    name: str
    field: FieldInfo
    kind: _Kind
    meaning: str


def json_schema() -> Schema:
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": "runbrake config", **_schema_of(Config)}


def reference() -> str:
    """Write the reference in Markdown: a table for each section, titled with the first key that leads to it."""
    return "\n".join(_section(Config, {Config: "The top level"}))


def _section(model: type[BaseModel], titles: dict[type[BaseModel], str]) -> Iterator[str]:
    """Yield a section's lines, then those of each section within it that is not yet in `titles`."""
    yield f"### {titles[model]}"
    yield ""
    if about := vars(model).get("__doc__"):
        yield " ".join(about.split())
        yield ""
    yield "| key | value | default | meaning |"
    yield "| --- | --- | --- | --- |"
    new_sections = []
    for key in _keys(model):
        words = key.kind.words
        section = key.kind.model
        if section and not section.model_fields:
            words = "`{}`"
        elif section:
            # A section that only changes another's default has no table of its own.
            section = _lineage(section)[0]
            if section not in titles:
                titles[section] = f"`{key.name}`"
                new_sections.append(section)
            title = titles[section]
            words = words.replace("section", f"[{title}](#{title.strip('`')})")
        yield f"| `{key.name}` | {words} | {_default_cell(key)} | {key.meaning} |"
    yield ""
    for section in new_sections:
        yield from _section(section, titles)


def _default_cell(key: _Key) -> str:
    if key.field.is_required():
        return "required"
    default = _default(key)
    if default is None:
        return ""
    if isinstance(default, bool):
        return f"`{str(default).lower()}`"
    return f"`{default}`"


def _default(key: _Key) -> str | float | None:
    """Return a key's default as a config would have it, or None if that is not a scalar."""
    value = key.field.default
    if not isinstance(value, str | int | float):
        return None
    if key.kind.words != "duration":
        return value
    for seconds, unit in ((86400, "d"), (3600, "h"), (60, "m")):
        if float(value) % seconds == 0:
            return f"{int(value) // seconds}{unit}"
    return f"{value}s"


def _schema_of(model: type[BaseModel]) -> Schema:
    properties = {}
    for key in _keys(model):
        properties[key.name] = {"description": _MARKDOWN_LINK.sub(r"\1", key.meaning), **key.kind.schema}
        default = _default(key)
        if default is not None:
            properties[key.name]["default"] = default
    # The top level requires nothing, because a file in a folder need not be the one with the policies.
    required = [name for name, field in model.model_fields.items() if field.is_required() and model is not Config]
    if model is Rule:
        # A rule that overrides an inherited one need not repeat its tools.
        required.remove("tool")
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _lineage(model: type[BaseModel]) -> list[type[BaseModel]]:
    """List the sections from which this one inherits keys, the oldest first, and then the section itself."""
    return [each for each in reversed(model.__mro__) if issubclass(each, values.Model) and each.model_fields]


def _meanings(model: type[BaseModel]) -> Iterator[tuple[str, str]]:
    # Python does not keep the docstring of a field, so it is read from the source.
    [definition] = ast.parse(inspect.getsource(model)).body
    assert isinstance(definition, ast.ClassDef)
    for first, second in pairwise(definition.body):
        if isinstance(first, ast.AnnAssign) and isinstance(second, ast.Expr) and isinstance(second.value, ast.Constant):
            yield ast.unparse(first.target), " ".join(str(second.value.value).split())


def _keys(model: type[BaseModel]) -> Iterator[_Key]:
    meanings = {name: meaning for each in _lineage(model) for name, meaning in _meanings(each)}
    for name, field in model.model_fields.items():
        yield _Key(name, field, _kind(field.annotation, tuple(field.metadata)), meanings[name])


def _kind(annotation: Any, metadata: tuple[Any, ...] = ()) -> _Kind:
    """Describe a type. `metadata` has the validators and bounds of each `Annotated` around it."""
    origin = get_origin(annotation)
    parts = get_args(annotation)
    if origin is Annotated:
        return _kind(parts[0], (*metadata, *parts[1:]))
    if origin in (Union, UnionType):
        return _kind(next(part for part in parts if part is not NoneType), metadata)
    if origin is Literal:
        return _Kind(", ".join(f"`{part}`" for part in parts), {"enum": list(parts)})
    if origin is dict:
        entry = _kind(parts[1])
        return _Kind(f"mapping to {entry.words}", {"type": "object", "additionalProperties": entry.schema}, entry.model)
    if origin is tuple:
        item = _kind(parts[0])
        schema: Schema = {"type": "array", "items": item.schema}
        if not item.model:
            # One scalar may stand for a list of one.
            schema = {"anyOf": [schema, item.schema]}
        return _Kind(f"list of {item.words}", schema, item.model)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        schema = _schema_of(annotation)
        if annotation is actions.TextActions:
            schema = {"anyOf": [{"enum": list(actions.PRESETS)}, schema]}
        if annotation is conditions.Condition:
            schema = {"anyOf": [_scalar(()).schema, schema]}
        return _Kind("section", schema, annotation)
    if annotation is bool:
        return _Kind("`true`, `false`", {"type": "boolean"})
    return _scalar(metadata)


def _scalar(metadata: tuple[Any, ...]) -> _Kind:
    """Describe a scalar by the function that reads it, and by its bounds."""
    constraints = []
    for each in metadata:
        constraints += each.metadata if isinstance(each, FieldInfo) else [each]
    functions = [getattr(each, "func", None) for each in constraints]
    readers = [function for function in functions if function in _SCALARS]
    if not readers:
        return _Kind("text", {"type": ["string", "number", "boolean"]})

    words, schema = _SCALARS[readers[0]]
    if words not in ("count", "size"):
        return _Kind(words, schema)
    for constraint in constraints:
        for attribute, keyword, phrase in _BOUNDS:
            bound = getattr(constraint, attribute, None)
            if bound is not None:
                words += f" {phrase} {bound:,}"
                schema = schema | {keyword: bound, "title": words}
    return _Kind(words, schema)
