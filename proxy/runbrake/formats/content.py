"""The `content` of a message or a result, which is a string or a list of parts."""

from runbrake.core.types import digest
from runbrake.formats.documents import Json, as_objects, as_text, canonical


def text_of(holder: Json) -> str:
    """Return the text of a message or a result, whether its content is a string or a list of parts."""
    content = holder.get("content")
    return as_text(content) or "".join(as_text(part.get("text")) for part in as_objects(content))


def opaque_in(result: Json) -> str:
    """Return a digest of the content that is not plain text, or an empty string if there is none."""
    content = result.get("content")
    if isinstance(content, dict):
        return digest(canonical(content))
    parts = [part for part in as_objects(content) if "text" not in part and "json" not in part]
    if not parts:
        return ""
    return digest(*map(canonical, parts))


def in_place_of_text(content: object, text: str) -> str | list[Json]:
    """Return the content with this as its only text. Parts that are not text stay."""
    parts = as_objects(content)
    texts = [part for part in parts if "text" in part]
    if not texts:
        return text
    kept = []
    for part in parts:
        # The last text part takes it all, since that is the one with any cache mark.
        if part is texts[-1]:
            kept.append(part | {"text": text})
        elif "text" not in part:
            kept.append(part)
    return kept


def parts_of(holder: Json) -> list[Json]:
    """Return the content as a list of parts, even if it is a string."""
    content = holder.get("content")
    if content and isinstance(content, str):
        return [{"type": "text", "text": content}]
    return as_objects(content)
