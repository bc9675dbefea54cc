"""The config's JSON Schema and its reference, both made from the models and the docstrings of their fields."""

import ast
import inspect
import re
from collections.abc import Iterator
from itertools import pairwise
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from runbrake.config import actions, values
from runbrake.config.schema import Config

Schema = dict[str, Any]

_AS_WRITTEN = {"type": ["number", "string"], "minimum": 0, "pattern": r"\d"}
_SCALARS: dict[object, tuple[str, Schema]] = {
    values.read_count: ("count", _AS_WRITTEN | {"type": ["integer", "string"]}),
    values.read_size: ("size", _AS_WRITTEN | {"type": ["integer", "string"]}),
    values.read_money: ("money", _AS_WRITTEN),
    values.read_number: ("number", _AS_WRITTEN),
    values.read_share: ("share", _AS_WRITTEN),
    values.read_duration: ("duration", {"type": "string", "pattern": r"\d\s*[A-Za-z]"}),
}


class _Kind(NamedTuple):
    words: str
    schema: Schema
    model: type[BaseModel] | None = None


def _kind(shape: Any, notes: tuple[Any, ...] = ()) -> _Kind:
    origin, parts = get_origin(shape), get_args(shape)
    if origin is Annotated:
        return _kind(parts[0], (*notes, *parts[1:]))
    if origin in (Union, UnionType):
        return _kind(next(part for part in parts if part is not NoneType), notes)
    if origin is Literal:
        return _Kind(", ".join(f"`{part}`" for part in parts), {"enum": list(parts)})
    if origin is dict:
        inner = _kind(parts[1])
        return inner._replace(
            words=f"mapping to {inner.words}", schema={"type": "object", "additionalProperties": inner.schema}
        )
    if origin is tuple:
        inner = _kind(parts[0])
        many = {"type": "array", "items": inner.schema}
        return inner._replace(
            words=f"list of {inner.words}", schema=many if inner.model else {"anyOf": [many, inner.schema]}
        )
    if isinstance(shape, type) and issubclass(shape, BaseModel):
        schema = _of_model(shape)
        return _Kind(
            "section",
            {"anyOf": [{"enum": list(actions.PRESETS)}, schema]} if shape is actions.TextActions else schema,
            shape,
        )
    return _scalar(
        shape, [each for note in notes for each in (note.metadata if isinstance(note, FieldInfo) else [note])]
    )


def _scalar(shape: Any, notes: list[Any]) -> _Kind:
    if shape is bool:
        return _Kind("`true`, `false`", {"type": "boolean"})
    readers = [_SCALARS[reader] for note in notes if (reader := getattr(note, "func", None)) in _SCALARS]
    words, schema = readers[0] if readers else ("text", {"type": ["string", "number", "boolean"]})
    for note in notes:
        for name, key, word in (("ge", "minimum", "from"), ("le", "maximum", "up to")):
            if words in ("count", "size") and (bound := getattr(note, name, None)) is not None:
                schema = schema | {key: bound, "title": f"{schema.get('title', words)} {word} {bound:,}"}
    return _Kind(str(schema.get("title", words)), schema)


def _fields(model: type[BaseModel]) -> Iterator[tuple[str, FieldInfo, _Kind, str]]:
    [definition] = ast.parse(inspect.getsource(model)).body
    assert isinstance(definition, ast.ClassDef)
    meanings = {
        ast.unparse(first.target): " ".join(str(second.value.value).split())
        for first, second in pairwise(definition.body)
        if isinstance(first, ast.AnnAssign) and isinstance(second, ast.Expr) and isinstance(second.value, ast.Constant)
    }
    for name, field in model.model_fields.items():
        yield name, field, _kind(field.annotation, tuple(field.metadata)), meanings[name]


def _default(field: FieldInfo, kind: _Kind) -> str | float | None:
    if not isinstance(value := field.default, str | int | float):
        return None
    if kind.words != "duration":
        return value
    size, unit = next(
        (size, unit) for size, unit in ((86400, "d"), (3600, "h"), (60, "m"), (1, "s")) if not float(value) % size
    )
    return f"{int(value) // size}{unit}"


def _of_model(model: type[BaseModel]) -> Schema:
    properties = {}
    for name, field, kind, meaning in _fields(model):
        default = {} if (value := _default(field, kind)) is None else {"default": value}
        properties[name] = {"description": re.sub(r"\[(.+?)\]\(.+?\)", r"\1", meaning), **kind.schema, **default}
    # A file in a folder need not be the one with the policies.
    required = [name for name, field in model.model_fields.items() if field.is_required() and model is not Config]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def json_schema() -> Schema:
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": "runbrake config", **_of_model(Config)}


def reference() -> str:
    """In Markdown: a table for each section, under the first key that leads to it."""
    sections: dict[type[BaseModel], str] = {Config: "The top level"}
    lines: list[str] = []

    def add(model: type[BaseModel]) -> None:
        about = [" ".join(text.split()), ""] if (text := vars(model).get("__doc__")) else []
        lines.extend(
            [f"### {sections[model]}", "", *about, "| key | value | default | meaning |", "| --- | --- | --- | --- |"]
        )
        inner = []
        for name, field, kind, meaning in _fields(model):
            if kind.model and kind.model not in sections:
                sections[kind.model] = f"`{name}`"
                inner.append(kind.model)
            title = sections[kind.model] if kind.model else ""
            words = kind.words.replace("section", f"[{title}](#{title.strip('`')})")
            value = _default(field, kind)
            default = (
                "required"
                if field.is_required()
                else ""
                if value is None
                else f"`{str(value).lower() if isinstance(value, bool) else value}`"
            )
            lines.append(f"| `{name}` | {words} | {default} | {meaning} |")
        lines.append("")
        for each in inner:
            add(each)

    add(Config)
    return "\n".join(lines)
