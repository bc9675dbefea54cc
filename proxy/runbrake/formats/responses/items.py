"""The items of the Responses API: which are calls that the agent runs, and what answers each."""

from runbrake.core.types import Call
from runbrake.formats import function_calls, grouped
from runbrake.formats.content import in_place_of_text, text_of
from runbrake.formats.documents import Json, as_object, as_objects, as_text, canonical

NAMED_CALLS = ("function_call", "custom_tool_call")
# A built-in tool's call has no name, so rules know it by the name here.
BUILT_IN_CALLS = {
    "shell_call": "shell",
    "local_shell_call": "local_shell",
    "apply_patch_call": "apply_patch",
    "computer_call": "computer",
    "video_read_call": "video_read",
    "video_metadata_call": "video_metadata",
}
_VIDEO_CALLS = ("video_read_call", "video_metadata_call")
# A call on a video has its arguments beside these fields.
_NOT_ARGUMENTS = ("type", "id", "call_id", "status", "execution", "agent")
OUTPUTS = tuple(f"{kind}_output" for kind in (*NAMED_CALLS, *BUILT_IN_CALLS))
_NOTE = "runbrake_note"
"""This key keeps text for a result that cannot hold any. `result_messages` moves it into a message of its own."""
_BLANK_SCREEN = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)


def is_call(item: Json) -> bool:
    """Say whether the agent runs this item. A built-in tool in a container is run by the provider."""
    kind = as_text(item.get("type"))
    if kind in _VIDEO_CALLS:
        return item.get("execution") == "client"
    if kind not in BUILT_IN_CALLS:
        return kind in NAMED_CALLS and not _is_a_search_on_x(item)
    return not is_a_container(item.get("environment"))


def _is_a_search_on_x(item: Json) -> bool:
    """xAI reports the searches that it has run itself in the form of a custom tool's calls."""
    return as_text(item.get("call_id")).startswith("xs_call") and as_text(item.get("name")).startswith("x_")


def is_a_question(item: Json) -> bool:
    """Say whether an item is no call, and yet the client has to answer it before the model goes on."""
    return item.get("type") in ("tool_search_call", "mcp_approval_request") and item.get("execution") != "server"


def is_a_container(environment: object) -> bool:
    return as_text(as_object(environment).get("type")).startswith("container")


def is_reasoning(item: Json) -> bool:
    return item.get("type") == "reasoning"


def read_call(item: Json) -> Call:
    if item["type"] in NAMED_CALLS:
        return function_calls.read(item.get("call_id"), item)
    action = item.get("action") or item.get("actions") or item.get("operation")
    if item["type"] in _VIDEO_CALLS:
        action = {key: value for key, value in item.items() if key not in _NOT_ARGUMENTS and value is not None}
    sent = None
    if isinstance(action, list):
        sent = (canonical({"actions": action}),)
    return Call(as_text(item.get("call_id")), BUILT_IN_CALLS[item["type"]], canonical(action), sent)


def observation(call: Json, text: str) -> Json:
    """Build the result of a refused call, in the form that its type of call requires."""
    result = {"type": f"{call['type']}_output", "call_id": call["call_id"]}
    # A program that the provider runs finds the result of its call by this.
    if call.get("caller"):
        result["caller"] = call["caller"]
    match call["type"]:
        case "shell_call":
            return result | {"output": [_shell_output(text, 1)]}
        case "apply_patch_call":
            return result | {"status": "failed", "output": text}
        case "video_read_call":
            return result | {"execution": "client", "status": "completed", "output": text}
        case "computer_call":
            # The provider takes nothing but a screenshot here, and only with every safety check acknowledged.
            screen = {"type": "computer_screenshot", "image_url": _BLANK_SCREEN}
            result |= {"output": screen, _NOTE: text}
            checks = as_objects(call.get("pending_safety_checks"))
            if checks:
                result["acknowledged_safety_checks"] = checks
            return result
    return result | {"output": text}


def _shell_output(text: str, exit_code: int) -> Json:
    return {"stdout": "", "stderr": text, "outcome": {"type": "exit", "exit_code": exit_code}}


def with_more_text(content: object, text: str) -> str | list[object]:
    """Add a paragraph to a message's content or to a result's output, which is a string or a list of parts."""
    if isinstance(content, list):
        return [*content, {"type": "input_text", "text": f"\n\n{text}"}]
    return f"{as_text(content)}\n\n{text}"


def result_with_text(result: Json, text: str) -> Json:
    """Return the result with text added at its end."""
    output = result.get("output")
    if result["type"] == "shell_call_output":
        *others, last = as_objects(output) or [_shell_output("", 0)]
        return result | {"output": [*others, last | {"stderr": f"{as_text(last.get('stderr'))}\n\n{text}"}]}
    if isinstance(output, dict):
        return result | {_NOTE: text}
    return result | {"output": with_more_text(output, text)}


def result_with_other_text(result: Json, text: str) -> Json:
    """Return the result with this in place of its text."""
    if result["type"] == "shell_call_output":
        *others, last = [each | {"stdout": "", "stderr": ""} for each in as_objects(result.get("output"))]
        return result | {"output": [*others, last | {"stdout": text}]}
    return result | {"output": in_place_of_text(result.get("output"), text)}


def user_item(text: str) -> Json:
    return {"role": "user", "content": text}


def result_messages(results: list[Json]) -> list[Json]:
    """Return a message for each result, and after them one for each text that its result could not hold."""
    items = [{key: value for key, value in result.items() if key != _NOTE} for result in results]
    notes = [grouped.message("user", [user_item(result[_NOTE])]) for result in results if _NOTE in result]
    return [grouped.message("tool", [item]) for item in items] + notes


def text_in(item: Json) -> str:
    """Return the text of a message or a result. Reasoning does not count as text."""
    if is_reasoning(item):
        return ""
    if item.get("type") not in OUTPUTS:
        return text_of(item)
    output = item.get("output")
    if isinstance(output, str):
        return output
    return "".join(as_text(part.get(key)) for part in as_objects(output) for key in ("text", "stdout", "stderr"))


def outcomes(result: Json) -> list[Json]:
    """Return how each command of a shell's result ended."""
    return [as_object(each.get("outcome")) for each in as_objects(result.get("output"))]
