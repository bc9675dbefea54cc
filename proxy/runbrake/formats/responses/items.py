"""The items of the Responses API: which are calls that the agent runs, and what answers each."""

from runbrake.core.types import Call
from runbrake.formats import grouped
from runbrake.formats.content import in_place_of_text, text_of
from runbrake.formats.documents import Json, as_object, as_objects, as_text, canonical, canonical_arguments

NAMED_CALLS = ("function_call", "custom_tool_call")
BUILT_IN_CALLS = {
    "shell_call": "shell",
    "local_shell_call": "local_shell",
    "apply_patch_call": "apply_patch",
    "computer_call": "computer",
}
OUTPUTS = tuple(f"{kind}_output" for kind in (*NAMED_CALLS, *BUILT_IN_CALLS))
_NOTE = "runbrake_note"
"""Text for a result that cannot hold any. It follows the results as a message."""
_BLANK_SCREEN = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)


def is_call(item: Json) -> bool:
    """Say whether the agent runs this item. A built-in tool in a container is run by the provider."""
    kind = as_text(item.get("type"))
    if kind not in BUILT_IN_CALLS:
        return kind in NAMED_CALLS
    environment = as_object(item.get("environment"))
    return not as_text(environment.get("type")).startswith("container")


def is_reasoning(item: Json) -> bool:
    return item.get("type") == "reasoning"


def read_call(item: Json) -> Call:
    if item["type"] in NAMED_CALLS:
        return Call(as_text(item.get("call_id")), as_text(item.get("name")), canonical_arguments(item))
    action = item.get("action") or item.get("actions") or item.get("operation")
    return Call(as_text(item.get("call_id")), BUILT_IN_CALLS[item["type"]], canonical(action))


def observation(call: Json, text: str) -> Json:
    result = {"type": f"{call['type']}_output", "call_id": call["call_id"]}
    match call["type"]:
        case "shell_call":
            return result | {"output": [_shell_output(text, 1)]}
        case "apply_patch_call":
            return result | {"status": "failed", "output": text}
        case "computer_call":
            checks = as_objects(call.get("pending_safety_checks"))
            screen = {"type": "computer_screenshot", "image_url": _BLANK_SCREEN}
            return result | {"output": screen, _NOTE: text} | ({"acknowledged_safety_checks": checks} if checks else {})
    return result | {"output": text}


def _shell_output(text: str, exit_code: int) -> Json:
    return {"stdout": "", "stderr": text, "outcome": {"type": "exit", "exit_code": exit_code}}


def result_with_text(result: Json, text: str) -> Json:
    output = result.get("output")
    if result["type"] == "shell_call_output":
        *others, last = as_objects(output) or [_shell_output("", 0)]
        return result | {"output": [*others, last | {"stderr": f"{as_text(last.get('stderr'))}\n\n{text}"}]}
    if isinstance(output, list):
        return result | {"output": [*output, {"type": "input_text", "text": f"\n\n{text}"}]}
    return result | ({_NOTE: text} if isinstance(output, dict) else {"output": f"{as_text(output)}\n\n{text}"})


def result_with_other_text(result: Json, text: str) -> Json:
    if result["type"] == "shell_call_output":
        *others, last = [each | {"stdout": "", "stderr": ""} for each in as_objects(result.get("output"))]
        return result | {"output": [*others, last | {"stdout": text}]}
    return result | {"output": in_place_of_text(result.get("output"), text)}


def user_item(text: str) -> Json:
    return {"role": "user", "content": text}


def result_messages(results: list[Json]) -> list[Json]:
    items = [{key: value for key, value in result.items() if key != _NOTE} for result in results]
    notes = [grouped.message("user", [user_item(result[_NOTE])]) for result in results if _NOTE in result]
    return [grouped.message("tool", [item]) for item in items] + notes


def text_in(item: Json) -> str:
    if item.get("type") in OUTPUTS:
        output = item.get("output")
        return as_text(output) or "".join(
            as_text(part.get(key)) for part in as_objects(output) for key in ("text", "stdout", "stderr")
        )
    return "" if is_reasoning(item) else text_of(item)
