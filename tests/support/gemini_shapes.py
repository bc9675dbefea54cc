"""A scripted turn in Gemini's form, whole and streamed."""

import json

from tests.support.shapes import pieces


def usage(tokens, output, thoughts=0):
    counts = {"promptTokenCount": tokens, "candidatesTokenCount": output - thoughts, "totalTokenCount": tokens + output}
    return counts | ({"thoughtsTokenCount": thoughts} if thoughts else {})


def event(data):
    return f"data: {json.dumps(data)}\r\n\r\n".encode()


def chunk(parts, head=None, usage=None, finish=None):
    candidate = {"content": {"parts": parts, "role": "model"}, "index": 0} | (
        {"finishReason": finish} if finish else {}
    )
    head = head or {"id": "reply_0", "model": "test-model"}
    counted = {"usageMetadata": usage} if usage else {}
    return {"candidates": [candidate], **counted, "modelVersion": head["model"], "responseId": head["id"]}


def _parts(turn, split):
    parts = [{"text": piece, "thought": True} for piece in split(turn.thinking)]
    parts += [{"text": piece} for piece in split(turn.text)]
    for index, call in enumerate(turn.calls):
        signed = {} if index else {"thoughtSignature": turn.signature}
        parts.append({"functionCall": {"name": call.name, "args": json.loads(call.text)}, **signed, **turn.extra})
    return parts


def _finish(turn):
    return "MAX_TOKENS" if turn.cut else "STOP"


def whole(turn, head, usage):
    return chunk(_parts(turn, lambda text: [text] if text else []), head, usage, _finish(turn))


def stream(turn, head, usage):
    """A chunk for each part, which counts the prompt alone. The last has empty text, the reason and the full usage."""
    early = dict.fromkeys(("promptTokenCount", "totalTokenCount"), usage.get("promptTokenCount", 0))
    chunks = [chunk([part], head, early) for part in _parts(turn, pieces)]
    return [*map(event, chunks), event(chunk([{"text": ""}], head, usage, _finish(turn)))]
