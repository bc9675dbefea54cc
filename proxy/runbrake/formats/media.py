"""Finds the images and files in a message of any format."""

import re
from collections.abc import Iterator

from runbrake.formats.documents import Json, as_object, as_objects, as_text

_IMAGES = ("image", "image_url", "input_image", "computer_screenshot")
_FILES = ("document", "file", "input_file", "input_audio")
_BLOBS = ("inlineData", "inline_data", "fileData", "file_data")
_CHILDREN = ("content", "items", "parts", "output")
MARKER = re.compile(f'"(?:{"|".join((*_IMAGES, *_FILES, *_BLOBS))})"'.encode())
"""A message without it has no media."""


def media_in(holder: Json, depth: int = 3) -> Iterator[tuple[bool, Json]]:
    """Each part that is an image (True) or a file (False)."""
    for key in _CHILDREN if depth else ():
        value = holder.get(key)
        for part in [value] if isinstance(value, dict) else as_objects(value):
            blob = next(filter(None, (as_object(part.get(name)) for name in _BLOBS)), None)
            if part.get("type") in (*_IMAGES, *_FILES):
                yield part["type"] in _IMAGES, part
            elif blob:
                yield as_text(blob.get("mimeType") or blob.get("mime_type")).startswith("image"), part
            else:
                yield from media_in(part, depth - 1)
