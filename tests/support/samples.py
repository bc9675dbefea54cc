"""One request, one reply and one stream of each format, for tests that cut them up or spoil them."""

import json
import re

from tests.support import bedrock_shapes, gemini_shapes, responses_shapes, shapes
from tests.support.parsers import FORMATS
from tests.support.provider import Call, Turn

VALUE = re.compile(rb'(?<=: )(?:"(?:[^"\\]|\\.)*"|-?\d+|null|true|false|\{[^{}]*\}|\[[^][]*\])')
ODD = [b"null", b"[]", b"{}", b"[[]]", b"[{}]", b"[null]", b"7", b"-1", b"1e999", b"NaN", b"true", b'""', b'"\\ud800"']
CALLS = [Call("banned", '{"q": "é"}', "call_1"), Call("read", "{}", "call_2")]
TURN, HEAD = Turn("Looking é.", CALLS, "Hm.", signature="c2ln"), {"id": "r", "model": "m"}
_USAGE = {"prompt_tokens": 3, "completion_tokens": 2, "input_tokens": 3, "output_tokens": 2}
_RESPONSE = responses_shapes.whole(TURN, {"model": "m"}, responses_shapes.usage(3, 2))
REPLIES = {
    "chat": shapes.chat_whole(TURN, HEAD, _USAGE),
    "anthropic": shapes.anthropic_whole(TURN, HEAD, _USAGE),
    "responses": _RESPONSE,
    "gemini": gemini_shapes.whole(TURN, HEAD, gemini_shapes.usage(3, 2, 0)),
    "bedrock": bedrock_shapes.whole(TURN, bedrock_shapes.usage(3, 2)),
}
FRAMES = bedrock_shapes.stream(TURN, bedrock_shapes.usage(3, 2))
STREAMS = {
    "chat": b"".join(shapes.chat_stream(TURN, HEAD, _USAGE)),
    "anthropic": b"".join(shapes.anthropic_stream(TURN, HEAD, _USAGE)),
    "responses": b"".join(responses_shapes.stream(_RESPONSE)),
    "gemini": b"".join(gemini_shapes.stream(TURN, HEAD, gemini_shapes.usage(3, 2, 0))),
    # `parsers.framed` turns these lines back into frames.
    "bedrock": b"\n".join(name.encode() + b" " + data for name, data in bedrock_shapes.frames_in(b"".join(FRAMES))),
}


def request(name):
    wire = FORMATS[name]
    turn = wire.read_reply(REPLIES[name]).turn
    results = wire.with_results([], [wire.observation(call, "x" * 210) for call in wire.calls_in(turn)])
    history = wire.join([json.dumps(each).encode() for each in (wire.user_message("Go."), turn, *results)])
    return {"model": "m", "max_tokens": 99, wire.history_key: json.loads(history), "tools": [{"name": "read"}]}


def seeds():
    """For `parsers.feed`."""
    mcp = {"method": "tools/call", "params": {"name": "a", "arguments": {}, "_meta": {}}, "id": 1}
    samples = [each for name in FORMATS for each in (request(name), REPLIES[name], STREAMS[name])]
    samples += [[mcp, {"id": 1, "result": {"content": [{"text": "x" * 210}]}}], {"a": [{"b": 1}], "pass": True}]
    samples += [b"a: &x {b: [1, 2]}\nc: {<<: *x}", b"\0", b"\x01a\x07\x00\x01b"]
    return [
        bytes([at]) + (each if isinstance(each, bytes) else json.dumps(each).encode())
        for at, each in enumerate(samples)
    ]
