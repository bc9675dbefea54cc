"""Finds the images and files in a message of any format."""

import re
from collections.abc import Iterator

from runbrake.formats.documents import Json, as_object, as_objects, as_text

_IMAGES = ("image", "image_url", "input_image", "computer_screenshot")
_FILES = ("document", "file", "input_file", "input_audio")
_BLOBS = ("inlineData", "inline_data", "fileData", "file_data")
_CONVERSE = ("image", "document", "video", "audio")
_CHILDREN = ("content", "items", "parts", "output", "toolResult")
MARKER = re.compile(f'"(?:{"|".join((*_IMAGES, *_FILES, *_BLOBS, *_CONVERSE))})"'.encode())
"""An encoded message that does not match this has no media, and need not be parsed."""


def media_in(holder: Json, depth: int = 3) -> Iterator[tuple[bool, Json]]:
    """Yield each part that is an image or a file, after a flag that says whether it is an image."""
    if not depth:
        return
    for part in _children(holder):
        blob = _blob_in(part)
        if part.get("type") in (*_IMAGES, *_FILES):
            yield part["type"] in _IMAGES, part
        elif blob:
            mime_type = as_text(blob.get("mimeType") or blob.get("mime_type"))
            yield mime_type.startswith("image"), part
        elif _is_converse_media(part):
            yield "image" in part, part
        else:
            yield from media_in(part, depth - 1)


def _children(holder: Json) -> Iterator[Json]:
    for key in _CHILDREN:
        value = holder.get(key)
        if isinstance(value, dict):
            yield value
        elif isinstance(value, list):
            yield from as_objects(value)


def _is_converse_media(part: Json) -> bool:
    """Such a block has no `type` either. A document that is given as text is no file."""
    sources = (as_object(as_object(part.get(key)).get("source")) for key in _CONVERSE)
    return any("bytes" in source or "s3Location" in source for source in sources)


def _blob_in(part: Json) -> Json:
    """Return the data of a Gemini part, which has no `type`, or an empty object."""
    for key in _BLOBS:
        blob = as_object(part.get(key))
        if blob:
            return blob
    return {}
