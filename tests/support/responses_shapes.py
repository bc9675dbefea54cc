"""A scripted turn in the Responses form, whole and streamed."""

import uuid

from tests.support.responses_rules import CALLS
from tests.support.shapes import event, pieces


def new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def usage(tokens, output, reasoning=0):
    return {
        "input_tokens": tokens,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": output,
        "output_tokens_details": {"reasoning_tokens": reasoning},
        "total_tokens": tokens + output,
    }


def _call(call):
    if call.kind == "custom":
        item = {"id": new_id("ctc"), "type": "custom_tool_call", "input": call.text}
    else:
        item = {"id": new_id("fc"), "type": "function_call", "arguments": call.text}
    return item | {"call_id": call.id, "name": call.name, "status": "completed"}


def whole(turn, body, usage):
    status = "incomplete" if turn.cut else "completed"
    output = []
    if turn.thinking:
        thought = {"summary": [{"type": "summary_text", "text": turn.thinking}], "encrypted_content": turn.signature}
        output.append({"id": new_id("rs"), "type": "reasoning", **thought})
    output += [{"id": new_id("hosted"), **item} for item in turn.hosted]
    if turn.text:
        part = {"type": "output_text", "text": turn.text, "annotations": [], "logprobs": []}
        output.append(
            {"id": new_id("msg"), "type": "message", "role": "assistant", "status": status, "content": [part]}
        )
    output += [_call(call) | turn.extra for call in turn.calls]
    defaults = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "store": True}
    defaults |= dict.fromkeys(("model", "instructions", "max_output_tokens", "previous_response_id"))
    return {
        "id": new_id("resp"),
        "object": "response",
        "created_at": 1,
        "status": status,
        "error": None,
        "incomplete_details": {"reason": "max_output_tokens"} if turn.cut else None,
        **{key: body.get(key, default) for key, default in defaults.items()},
        "output": output,
        "usage": usage,
    }


def compacted(history, usage):
    """The user's messages, and one opaque item for all the rest."""
    kept = [{"type": "message", **item} for item in history if item.get("role") == "user"]
    item = {"id": new_id("cmp"), "type": "compaction", "encrypted_content": uuid.uuid4().hex}
    head = {"id": new_id("resp"), "object": "response.compaction", "created_at": 1}
    return head | {"output": [*kept, item], "usage": usage}


def _written(part, part_event, text_event, where, **more):
    return [
        (f"{part_event}.added", where | {"part": part | {"text": ""}}),
        *((f"{text_event}.delta", where | more | {"delta": piece}) for piece in pieces(part["text"])),
        (f"{text_event}.done", where | more | {"text": part["text"]}),
        (f"{part_event}.done", where | {"part": part}),
    ]


def _growth(item):
    """The item as it is first announced, and the events that fill it in."""
    if item["type"] == "reasoning":
        steps = _written(item["summary"][0], "reasoning_summary_part", "reasoning_summary_text", {"summary_index": 0})
        return item | {"summary": [], "encrypted_content": "unfinished"}, steps
    opening = item | {"status": "in_progress"}
    if item["type"] == "message":
        steps = _written(item["content"][0], "content_part", "output_text", {"content_index": 0}, logprobs=[])
        return opening | {"content": []}, steps
    if key := CALLS.get(item["type"]):
        steps = [(f"{item['type']}_{key}.delta", {"delta": piece}) for piece in pieces(item[key])]
        return opening | {key: ""}, [*steps, (f"{item['type']}_{key}.done", {key: item[key]})]
    return opening, [(f"{item['type']}.{stage}", {}) for stage in ("in_progress", "completed")]


def stream(response):
    opening = response | {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    events = [("created", {"response": opening}), ("in_progress", {"response": opening})]
    for index, item in enumerate(response["output"]):
        announced, steps = _growth(item)
        events.append(("output_item.added", {"output_index": index, "item": announced}))
        events += [(name, {"item_id": item["id"], "output_index": index} | fields) for name, fields in steps]
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append((response["status"], {"response": response}))
    return [
        event({"type": f"response.{name}", "sequence_number": number, **fields}, f"response.{name}")
        for number, (name, fields) in enumerate(events)
    ]
