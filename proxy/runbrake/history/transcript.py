"""Messages of any format in Chat Completions form, which is what `replay` and eval suites read. Media is left out."""

from collections.abc import Callable, Iterable, Iterator

from runbrake.core.events import Transcribed
from runbrake.core.types import clean
from runbrake.formats.base import Format
from runbrake.formats.documents import Json, dumps


def event(
    wire: Format, instructions: Iterable[str], messages: Iterable[Json], redact: Callable[[str], str]
) -> Transcribed:
    """Return the event that adds these instructions and messages to a trajectory's transcript."""
    converted: list[Json] = [{"role": "system", "content": text} for text in instructions]
    for message in messages:
        if message.get("role") == "assistant":
            converted.append(_turn_as_chat(wire, message))
        else:
            converted += _input_as_chat(wire, message)
    return Transcribed(clean(redact(dumps(converted).decode())))


def _turn_as_chat(wire: Format, turn: Json) -> Json:
    message: Json = {"role": "assistant", "content": wire.text(turn)}
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in wire.calls(turn)
    ]
    if calls:
        message["tool_calls"] = calls
    return message


def _input_as_chat(wire: Format, message: Json) -> Iterator[Json]:
    """Yield a message for each result, and one for any other text. Other formats put all those in one message."""
    for result in wire.results_in(message):
        yield {"role": "tool", "tool_call_id": wire.result_id(result), "content": wire.text(result)}
    role = message.get("role")
    text = wire.text(message)
    if text and role != "tool":
        yield {"role": "user" if role == "user" else "system", "content": text}
