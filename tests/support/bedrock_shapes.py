"""A scripted turn in the form of Bedrock's Converse, whole and streamed. It shares no code with runbrake."""

import json
import struct
from binascii import crc32

from botocore.eventstream import EventStreamBuffer

from tests.support.shapes import pieces

STREAM_TYPE = "application/vnd.amazon.eventstream"


def frame(headers, payload):
    head = b""
    for name, value in headers.items():
        head += struct.pack(f"!B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
    data = struct.pack("!II", 16 + len(head) + len(payload), len(head))
    data += struct.pack("!I", crc32(data)) + head + payload
    return data + struct.pack("!I", crc32(data))


def raw_event(name, payload):
    return frame({":event-type": name, ":content-type": "application/json", ":message-type": "event"}, payload)


def event(name, **fields):
    """Bedrock pads each event under `p`."""
    return raw_event(name, json.dumps(fields | {"p": "abcd"}).encode())


def exception(name, message):
    headers = {":exception-type": name, ":content-type": "application/json", ":message-type": "exception"}
    return frame(headers, json.dumps({"message": message}).encode())


def frames_in(data):
    """The type and the payload of each frame, as botocore reads them."""
    buffer = EventStreamBuffer()
    buffer.add_data(data)
    return [(each.headers.get(":event-type") or each.headers.get(":exception-type"), each.payload) for each in buffer]


def usage(input, output):
    return {"inputTokens": input, "outputTokens": output, "totalTokens": input + output, "serverToolUsage": {}}


def whole(turn, usage):
    content = []
    if turn.thinking:
        content.append({"reasoningContent": {"reasoningText": {"text": turn.thinking, "signature": turn.signature}}})
    content += turn.hosted
    if turn.text:
        content.append({"text": turn.text})
    for each in turn.calls:
        use = {"toolUseId": each.id, "name": each.name, "input": json.loads(each.text)}
        content.append({"toolUse": use | turn.extra})
    stop = "max_tokens" if turn.cut else "tool_use" if turn.calls else "end_turn"
    message = {"role": "assistant", "content": content}
    return {"output": {"message": message}, "stopReason": stop, "usage": usage, "metrics": {"latencyMs": 1}}


def _start_and_deltas(block):
    [(kind, value)] = block.items()
    if kind == "text":
        return None, [{"text": piece} for piece in pieces(value)]
    if kind == "reasoningContent":
        thought = value["reasoningText"]
        parts = [{"text": piece} for piece in pieces(thought["text"])] + [{"signature": thought["signature"]}]
        return None, [{kind: part} for part in parts]
    start = {kind: {key: part for key, part in value.items() if key not in ("input", "content")}}
    if kind == "toolResult":
        return start, [{kind: value["content"]}]
    return start, [{kind: {"input": piece}} for piece in pieces(json.dumps(value["input"]))]


def stream(turn, usage):
    reply = whole(turn, usage)
    events = [event("messageStart", role="assistant")]
    for index, block in enumerate(reply["output"]["message"]["content"]):
        start, deltas = _start_and_deltas(block)
        if start:
            events.append(event("contentBlockStart", contentBlockIndex=index, start=start))
        events += [event("contentBlockDelta", contentBlockIndex=index, delta=delta) for delta in deltas]
        events.append(event("contentBlockStop", contentBlockIndex=index))
    events.append(event("messageStop", stopReason=reply["stopReason"]))
    return [*events, event("metadata", usage=usage, metrics=reply["metrics"])]
