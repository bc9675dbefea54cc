"""Joins the parts of a Gemini stream into those that a whole reply would have."""

import re
from contextlib import suppress
from itertools import pairwise
from typing import Any

from runbrake.formats.documents import Json, as_objects, as_text, dumps
from runbrake.formats.gemini.replies import call_in
from runbrake.formats.splicer import Listener

# A step of a JSON path is a place in a list, a key in brackets, or a plain key.
_STEP = re.compile(r"""\[(\d{1,9})\]|\[['"](.*?)['"]\]|([^.\[]+)""")
_MAX_PATH = 1024
_OF_A_PIECE = ("partialArgs", "willContinue")
_VALUES = ("stringValue", "numberValue", "boolValue", "nullValue")


def report(pieces: list[Json], listener: Listener) -> None:
    """Tell the listener what the model has written in the parts of a chunk."""
    for piece in pieces:
        if "text" in piece:
            listener("thinking" if piece.get("thought") else "text", as_text(piece["text"]))
            continue
        call = call_in(piece)
        if call.get("args"):
            listener("arguments", dumps(call["args"]).decode())
        for argument in as_objects(call.get("partialArgs")):
            listener("arguments", as_text(argument.get("stringValue")))


def with_whole_texts(pieces: list[Json]) -> list[Json]:
    parts: list[Json] = []
    for piece in pieces:
        if parts and _continues(piece, parts[-1]):
            parts[-1] = piece | {"text": as_text(parts[-1].get("text")) + as_text(piece.get("text"))}
        else:
            parts.append(piece)
    return parts


def _continues(part: Json, last: Json) -> bool:
    """Say whether two parts are pieces of one text, or of one thought. A signed part must stay as it is."""
    is_plain = part.keys() <= {"text", "thought"}
    return is_plain and part.keys() == last.keys() and part.get("thought") == last.get("thought")


def with_whole_calls(pieces: list[Json]) -> list[Json]:
    """Under `streamFunctionCallArguments`, a call's first piece has its name, and each has some of its arguments."""
    parts = []
    arguments: Json | None = None
    for piece in pieces:
        call = call_in(piece)
        if call.get("name") and any(key in call for key in _OF_A_PIECE) and not call.get("args"):
            arguments = {}
            head = {key: value for key, value in call.items() if key not in _OF_A_PIECE}
            parts.append(piece | {"functionCall": head | {"args": arguments}})
        elif arguments is None or call.get("name") or "functionCall" not in piece:
            parts.append(piece)
            continue
        for argument in as_objects(call.get("partialArgs")):
            # A path that does not fit the ones before it is passed over.
            with suppress(LookupError, TypeError, AttributeError):
                _put(arguments, argument)
    return parts


def _put(arguments: Json, argument: Json) -> None:
    path = as_text(argument.get("jsonPath"))[:_MAX_PATH].removeprefix("$")
    steps = [int(place) if place else quoted or plain for place, quoted, plain in _STEP.findall(path)]
    kind = next((key for key in _VALUES if key in argument), None)
    if kind is None:
        return
    holder: Any = arguments
    for step, following in pairwise(steps):
        holder = _member(holder, step, [] if isinstance(following, int) else {})
    earlier = _member(holder, steps[-1], None)
    if kind == "stringValue":
        holder[steps[-1]] = as_text(earlier) + as_text(argument[kind])
    elif kind != "nullValue":
        holder[steps[-1]] = argument[kind]


def _member(holder: Any, step: int | str, empty: object) -> Any:
    """Return what an object or a list has at this step, and put `empty` there if it has nothing yet."""
    if isinstance(step, str):
        return holder.setdefault(step, empty)
    if step == len(holder):
        holder.append(empty)
    return holder[step]
