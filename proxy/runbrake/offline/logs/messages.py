"""Puts the messages of a log into Chat Completions form, so that one reader serves every log.

Equal messages come out equal, whichever API's form they had. Only a digest is kept of an image or a file. What the
log left out is None: the arguments of a call, or the content of a result or its `is_error`.
"""

from collections.abc import Iterable, Iterator, Sequence

from runbrake.core.types import Call
from runbrake.formats.anthropic.format import ANTHROPIC
from runbrake.formats.base import Format
from runbrake.formats.chat.format import CHAT
from runbrake.formats.content import opaque_in, parts_of, text_of
from runbrake.formats.documents import Json, as_object, as_objects, as_text, canonical
from runbrake.formats.responses import items
from runbrake.formats.responses.format import RESPONSES


def as_chat(entries: Iterable[Json]) -> list[Json]:
    """Convert messages of Chat Completions or Anthropic, or items of Responses. A turn may be several of them."""
    return with_whole_turns(message for entry in entries for message in _converted(entry))


def with_whole_turns(messages: Iterable[Json]) -> list[Json]:
    """Join the messages of the model that follow one another."""
    joined: list[Json] = []
    for message in messages:
        if is_turn(message) and joined and is_turn(joined[-1]):
            joined[-1] = as_one_turn([joined[-1], message])
        else:
            joined.append(message)
    return joined


def as_one_turn(turns: Sequence[Json]) -> Json:
    calls = [call for each in turns for call in each["tool_calls"]]
    return turn("".join(each["content"] for each in turns), calls)


def is_turn(message: Json) -> bool:
    return bool(message["role"] == "assistant")


def turn(text: str, calls: Sequence[Json] = ()) -> Json:
    return {"role": "assistant", "content": text, "tool_calls": list(calls)}


def call(call_id: object, name: object, arguments: object) -> Json:
    """Build a call from arguments that are JSON text, a parsed value, or None if they were not logged."""
    function = {"name": as_text(name), "arguments": arguments}
    if arguments is None:
        return {"id": as_text(call_id), "function": function}
    return _written(CHAT.read_call({"id": call_id, "function": function}))


def is_unrecorded(call: Json) -> bool:
    return "function" in call and call["function"]["arguments"] is None


def result(call_id: object, content: object, failed: bool | None = None) -> Json:
    return {"role": "tool", "tool_call_id": as_text(call_id), "content": _content(content), "is_error": failed}


def spoken(role: str, content: object) -> Json:
    """Build a message of the user or, for any other role, of the system."""
    if role != "user":
        role = "system"
    return {"role": role, "content": _content(content) or ""}


def _written(call: Call) -> Json:
    if call.form == "text" and call.sent:
        return {"id": call.id, "custom": {"name": call.name, "input": call.sent[0]}}
    return {"id": call.id, "function": {"name": call.name, "arguments": call.arguments}}


def _content(content: object) -> str | list[Json] | None:
    if content is None or isinstance(content, str):
        return content
    if not isinstance(content, list) or not all("type" in as_object(part) for part in content):
        # A tool may return any JSON, which its agent then sends as text.
        return canonical(content)
    holder = {"content": content}
    media = opaque_in(holder)
    if not media:
        return text_of(holder)
    return [{"type": "text", "text": text_of(holder)}, {"type": "image", "digest": media}]


def _converted(entry: Json) -> Iterator[Json]:
    role = as_text(entry.get("role")).lower()
    if not role:
        yield from _of_item(entry)
    elif role == "assistant":
        calls = CHAT.calls(entry) + ANTHROPIC.calls(entry)
        yield turn(text_of(entry), [_written(each) for each in calls])
    elif role == "tool":
        yield result(entry.get("tool_call_id"), entry.get("content") or "", _error_flag(CHAT, entry))
    else:
        results = ANTHROPIC.results_in(entry)
        for block in results:
            yield result(ANTHROPIC.result_id(block), block.get("content") or "", _error_flag(ANTHROPIC, block))
        others = [part for part in parts_of(entry) if part.get("type") != "tool_result"]
        if others:
            yield spoken(role, others)


def _error_flag(wire: Format, result: Json) -> bool | None:
    if wire.is_error(result):
        return True
    if wire.denies_error(result):
        return False
    return None


def _of_item(item: Json) -> Iterator[Json]:
    """Convert an item of Responses that has no role. One of an unknown type is left out."""
    kind = as_text(item.get("type"))
    if items.is_call(item):
        yield turn("", [_written(items.read_call(item))])
    elif kind in items.OUTPUTS:
        yield _of_output(item)
    elif kind == "agent_message":
        yield spoken("user", item.get("content"))
    elif items.is_reasoning(item) or kind.endswith("_call"):
        # The model has thought, or used one of the provider's own tools.
        yield turn("")


def _of_output(item: Json) -> Json:
    output = item.get("output") or ""
    failed = _error_flag(RESPONSES, item)
    if any("stdout" in part for part in as_objects(output)):
        output = items.text_in(item)
    elif isinstance(output, dict) and "content" in output:
        # Some releases of Codex wrap the text.
        if output.get("success") is False:
            failed = True
        output = output["content"]
    return result(RESPONSES.result_id(item), output, failed)
