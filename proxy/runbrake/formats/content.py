"""The `content` of a message or a result, which is a string or a list of parts."""

from runbrake.core.types import digest
from runbrake.formats.documents import Json, as_objects, as_text, canonical


def text_of(holder: Json) -> str:
    """The text of a message or a result, whether its content is a string or a list of parts."""
    content = holder.get("content")
    return as_text(content) or "".join(as_text(part.get("text")) for part in as_objects(content))


def opaque_in(result: Json) -> str:
    """A digest of the content that is not plain text, if there is any."""
    content = result.get("content")
    parts = [content] if isinstance(content, dict) else [part for part in as_objects(content) if "text" not in part]
    return digest(*map(canonical, parts)) if parts else ""


def in_place_of_text(content: object, text: str) -> str | list[Json]:
    """The last text part takes it all, since that is the one with any cache mark. Other parts stay."""
    parts = as_objects(content)
    if not (texts := [part for part in parts if "text" in part]):
        return text
    return [
        part | {"text": text} if part is texts[-1] else part
        for part in parts
        if "text" not in part or part is texts[-1]
    ]


def parts_of(holder: Json) -> list[Json]:
    content = holder.get("content")
    return [{"type": "text", "text": content}] if content and isinstance(content, str) else as_objects(content)
