"""Reads which tools a Responses request puts on offer: in `tools`, and in items of its history."""

from runbrake.formats.body import Body
from runbrake.formats.documents import Json, as_object, as_objects, as_text

# A built-in tool's type starts with one of these keys, and rules know its calls by these names.
_BUILT_IN = {
    "shell": ("shell",),
    "local_shell": ("local_shell",),
    "apply_patch": ("apply_patch",),
    "computer": ("computer",),
    "video_read": ("video_read", "video_metadata"),
}
_ADDING_ITEMS = (b'"additional_tools"', b'"configuration_update"', b'"tool_search_output"')


def added(body: Body) -> list[Json]:
    """Return the tools that items of the history put on offer."""
    if not any(kind in body.data for kind in _ADDING_ITEMS):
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
    names = {as_text(tool.get("name")) for tool in tools} - {""}
    for start, built_in in _BUILT_IN.items():
        if any(kind.startswith(start) for kind in kinds):
            names.update(built_in)
    return names
