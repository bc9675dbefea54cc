"""Reads what the provider's own tools have used in a Responses reply. They are billed apart from `usage`."""

import re

from runbrake.core.types import Unpriced, Usage
from runbrake.formats.body import Body
from runbrake.formats.documents import Json, as_count, as_object, as_objects, as_text

_IMAGE_TOOL = re.compile(b'"image_generation"')
_SIZE = re.compile(r"(\d{1,5})x(\d{1,5})", re.ASCII)
_SQUARE = 1024 * 1024
_TOKENS_A_SQUARE = {"low": 272, "medium": 1056, "high": 4160}
"""OpenAI's figures for an image of 1024 by 1024 pixels, by its quality."""
_KNOWN_FAMILIES = ("web_search", "image_gen")


def image_model(body: Body) -> str:
    """Return the model that a request names for its images. The tools are parsed only if one of them makes images."""
    if not _IMAGE_TOOL.search(body.fields.get("tools", b"")):
        return ""
    for tool in as_objects(body.get("tools")):
        if tool.get("type") == "image_generation":
            return as_text(tool.get("model"))
    return ""


def searches(response: Json, items: list[Json]) -> int:
    """Count the billed searches. To open a page, or to look in one, is free."""
    reported = _tool_usage(response, "web_search")
    if "num_requests" in reported:
        return as_count(reported["num_requests"])
    actions = [as_object(item.get("action")).get("type") for item in _done(items, "web_search_call")]
    return actions.count("search") + actions.count(None)


def file_searches(items: list[Json]) -> int:
    return len(_done(items, "file_search_call"))


def images(response: Json, items: list[Json]) -> Usage | None:
    """Return what the images used: as reported, or else as their sizes and qualities suggest."""
    reported = _reported_images(response)
    if reported:
        return reported
    tokens = sum(map(_estimate_image, _done(items, "image_generation_call")))
    if not tokens:
        return None
    return Usage(output=tokens, image_output=tokens)


def unpriced(response: Json, items: list[Json]) -> list[Unpriced]:
    found = []
    drawn = _done(items, "image_generation_call")
    if drawn and (not _reported_images(response) or any(item.get("svg_usage") for item in drawn)):
        found.append(Unpriced.IMAGE_GENERATION)
    shells = [as_object(item.get("environment")).get("type") for item in _done(items, "shell_call")]
    if _done(items, "code_interpreter_call") or "container_reference" in shells:
        found.append(Unpriced.CODE_EXECUTION)
    if _done(items, "x_search_call"):
        found.append(Unpriced.HOSTED_TOOL)
    for family, counts in as_object(response.get("tool_usage")).items():
        if family not in _KNOWN_FAMILIES and any(map(as_count, as_object(counts).values())):
            found.append(Unpriced.HOSTED_TOOL)
    return found


def _done(items: list[Json], kind: str) -> list[Json]:
    return [item for item in items if item.get("type") == kind and item.get("status") != "failed"]


def _tool_usage(response: Json, family: str) -> Json:
    return as_object(as_object(response.get("tool_usage")).get(family))


def _reported_images(response: Json) -> Usage | None:
    counts = _tool_usage(response, "image_gen")
    output = as_count(counts.get("output_tokens"))
    if not output:
        return None
    cached = as_object(counts.get("cached_tokens_details"))
    cached_image = as_count(cached.get("cached_image_tokens"))
    image_input = as_count(as_object(counts.get("input_tokens_details")).get("image_tokens"))
    text_output = as_count(as_object(counts.get("output_tokens_details")).get("text_tokens"))
    return Usage(
        as_count(counts.get("input_tokens")),
        output,
        cache_read=cached_image + as_count(cached.get("cached_text_tokens")),
        cached_image=cached_image,
        image_input=max(0, image_input - cached_image),
        image_output=max(0, output - text_output),
    )


def _estimate_image(item: Json) -> int:
    tokens = _TOKENS_A_SQUARE.get(as_text(item.get("quality")), _TOKENS_A_SQUARE["high"])
    size = _SIZE.fullmatch(as_text(item.get("size")))
    if not size:
        return tokens
    return tokens * int(size[1]) * int(size[2]) // _SQUARE
