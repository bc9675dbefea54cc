"""Makes a call of arguments that are too large to parse whole, without letting them slip past a rule."""

import json
from collections.abc import Callable

from runbrake.core.faults import Fault
from runbrake.formats import bulk, strict
from runbrake.formats.documents import Json, as_object, dumps, first_byte

_MAX_LEFT_OUT = 8


def for_rules(arguments: object) -> Json | None:
    """Return skimmed arguments as `rules` may read them, or None if they must all count as unreadable.

    A list or a text that was not parsed becomes a list that is past every bound of `core/rules/arguments.py`. So a
    condition on it is in doubt, and one on another argument is tried as ever. That would not do for an object, since
    a path into the stand-in would seem to be absent.
    """
    if not isinstance(arguments, dict):
        return None
    left_out = [key for key, value in arguments.items() if bulk.is_in(value)]
    if len(left_out) > _MAX_LEFT_OUT or any(_is_an_object(arguments[key]) for key in left_out):
        return None
    return arguments | dict.fromkeys(left_out, past_every_bound())


def without_repeats(pairs: list[tuple[str, object]]) -> Json:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError("a key stands twice")
    return found


def in_text(encoded: bytes) -> tuple[str, ...]:
    """Return `Call.sent` for a model's large arguments. What cannot be read is in doubt, and too long to approve."""
    unreadable = ("?" + too_long_to_show(),)
    try:
        return as_sent_texts(bulk.skim(encoded, without_repeats)) or unreadable
    except ValueError:
        return unreadable


def check_reply(data: bytes, calls_in: Callable[[Json], list[Json]]) -> None:
    """Refuse a whole reply whose calls have more values than a model can write. Log probabilities may have as many."""
    if not bulk.is_too_much_for_a_model(data):
        return
    try:
        calls = calls_in(as_object(bulk.skim(data)))
    except (ValueError, Fault):
        # What is wrong with it is told when it is read.
        return
    if bulk.is_too_much_for_a_model(dumps(calls)):
        raise strict.unreadable(f"over {bulk.MAX_MODEL_VALUES:,} JSON values in its arguments")


def past_every_bound() -> list[int]:
    return [0] * bulk.MAX_VALUES


def as_sent_texts(arguments: object) -> tuple[str, ...]:
    """Return `Call.sent` for skimmed arguments."""
    readable = for_rules(arguments)
    if readable is None:
        return ()
    return (json.dumps(readable, ensure_ascii=False),)


def too_long_to_show() -> str:
    """Return what stands for such arguments before a person, who must never be asked to approve a summary."""
    return " " * (2 * bulk.MAX_VALUES)


def _is_an_object(value: object) -> bool:
    if isinstance(value, bulk.Bulk):
        return first_byte(value) == ord("{")
    return isinstance(value, dict)
