"""Reads which tools a Responses request puts on offer: in `tools`, and in items of its history."""

from runbrake.formats.body import Body
from runbrake.formats.documents import Json, as_object, as_objects, as_text
from runbrake.formats.responses.items import BUILT_IN_CALLS

_ADDING_ITEMS = (b'"additional_tools"', b'"configuration_update"', b'"tool_search_output"')


def added(body: Body) -> list[Json]:
    """Return the tools that items of the history put on offer."""
    if not any(map(body.holds, _ADDING_ITEMS)):
        return []
    tools = []
    for item in as_objects(body.get("input")):
        update = as_object(item.get("tools"))
        tools += as_objects(item.get("tools")) + as_objects(update.get("add")) + as_objects(update.get("replace"))
    return tools


def offered(body: Body, is_chained: bool) -> set[str] | None:
    """Return the names of the tools that the model may call, or None if the request does not show them all."""
    tools = as_objects(body.get("tools")) + added(body)
    # A namespace has tools inside it.
    tools += [member for tool in tools for member in as_objects(tool.get("tools"))]
    kinds = {as_text(tool.get("type")) for tool in tools}
    # A stored prompt, a search for tools or an earlier response may offer tools that this request does not list.
    if body.get("prompt") or "tool_search" in kinds or (is_chained and not tools):
        return None
    built_in = {name for name in BUILT_IN_CALLS.values() if any(kind.startswith(name) for kind in kinds)}
    # That one tool makes two kinds of call.
    if "video_read" in built_in:
        built_in.add("video_metadata")
    named = {as_text(tool.get("name")) for tool in tools} - {""}
    return built_in | named
