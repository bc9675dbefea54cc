"""Messages of any format in Chat Completions form, which is what `replay` and eval suites read. Media is left out."""

from collections.abc import Callable, Iterable, Iterator

from runbrake.core.events import Transcribed
from runbrake.core.types import clean
from runbrake.formats.base import Format
from runbrake.formats.documents import Json, dumps


def event(
    wire: Format, instructions: Iterable[str], messages: Iterable[Json], redact: Callable[[str], str]
) -> Transcribed:
    found = [{"role": "system", "content": text} for text in instructions]
    found += [each for message in messages for each in _as_chat(wire, message)]
    return Transcribed(clean(redact(dumps(found).decode())))


def _as_chat(wire: Format, message: Json) -> Iterator[Json]:
    role, text = message.get("role"), wire.text(message)
    if role == "assistant":
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in wire.calls(message)
        ]
        yield {"role": role, "content": text} | ({"tool_calls": calls} if calls else {})
        return
    for result in wire.results_in(message):
        yield {"role": "tool", "tool_call_id": wire.result_id(result), "content": wire.text(result)}
    if text and role != "tool":
        yield {"role": "user" if role == "user" else "system", "content": text}
