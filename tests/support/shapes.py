"""A scripted turn in the Chat and Anthropic forms, whole and streamed."""

import json


def pieces(text):
    return [text[at : at + 7] for at in range(0, len(text), 7)]


def event(data, name=None):
    return (f"event: {name}\n" if name else "").encode() + f"data: {json.dumps(data)}\n\n".encode()


def chat_whole(turn, head, usage):
    message = {"role": "assistant", "content": turn.text or None, "refusal": None, **turn.extra}
    if turn.thinking:
        message["reasoning_content"] = turn.thinking
    if turn.calls:
        message["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.text}} for c in turn.calls
        ]
    finish = "length" if turn.cut else "tool_calls" if turn.calls else "stop"
    choices = [{"index": 0, "message": message, "finish_reason": finish}]
    return {**head, "object": "chat.completion", "created": 1, "choices": choices, "usage": usage}


def chat_chunk(delta, finish=None, head=None):
    choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
    head = head or {"id": "chatcmpl-0", "model": "test-model"}
    return {**head, "object": "chat.completion.chunk", "created": 1, "choices": choices}


def chat_stream(turn, head, usage):
    deltas = [{"role": "assistant", "content": "", **turn.extra}]
    deltas += [{"reasoning_content": piece} for piece in pieces(turn.thinking)]
    deltas += [{"content": piece} for piece in pieces(turn.text)]
    for index, call in enumerate(turn.calls):
        start = {"index": index, "id": call.id, "type": "function", "function": {"name": call.name, "arguments": ""}}
        deltas.append({"tool_calls": [start]})
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": p}}]} for p in pieces(call.text)]
    chunks = [chat_chunk(delta, None, head) for delta in deltas]
    chunks.append(chat_chunk({}, chat_whole(turn, head, usage)["choices"][0]["finish_reason"], head))
    if usage:
        chunks.append(chat_chunk({}, None, head) | {"choices": [], "usage": usage})
    return [*map(event, chunks), b"data: [DONE]\n\n"]


def anthropic_whole(turn, head, usage):
    content = [{"type": "thinking", "thinking": turn.thinking, "signature": turn.signature}] if turn.thinking else []
    content += [{"type": "text", "text": turn.text}] if turn.text else []
    content += [
        {"type": "tool_use", "id": c.id, "name": c.name, "input": json.loads(c.text), **turn.extra} for c in turn.calls
    ]
    stop = "max_tokens" if turn.cut else "tool_use" if turn.calls else "end_turn"
    return {**head, "type": "message", "role": "assistant", "content": content, "stop_reason": stop, "usage": usage}


def anthropic_stream(turn, head, usage):
    whole = anthropic_whole(turn, head, usage)
    opening = whole | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": opening}, {"type": "ping"}]
    for index, block in enumerate(whole["content"]):
        if block["type"] == "tool_use":
            start = block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": p} for p in pieces(json.dumps(block["input"]))]
        else:
            kind = block["type"]
            start = {key: value if key == "type" else "" for key, value in block.items()}
            deltas = [{"type": f"{kind}_delta", kind: piece} for piece in pieces(block[kind])]
            deltas += [{"type": "signature_delta", "signature": block["signature"]}] if kind == "thinking" else []
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    closing = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    events += [{"type": "message_delta", "delta": closing, "usage": usage}, {"type": "message_stop"}]
    return [event(each, each["type"]) for each in events]
