"""Reads a recording. It shares no code with runbrake, so that it cannot share a mistake."""

import base64
import gzip
import json
import struct
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

HISTORY_KEYS = ("messages", "input", "contents")
_ID_KEYS = ("id", "call_id", "toolUseId")
_SHORTEST_ID = 8
_FREE_ENDINGS = ("count_tokens", "count-tokens", "countTokens", "input_tokens")
_NOT_SAID = ("reasoningContent", "summary", "thinking", "reasoning_details", "logprobs", "groundingMetadata")


def objects_in(value, skipped=()):
    """Yield every object in a JSON value, but for those under the `skipped` keys."""
    if isinstance(value, dict):
        yield value
        value = [inner for key, inner in value.items() if key not in skipped]
    if isinstance(value, list):
        for inner in value:
            yield from objects_in(inner, skipped)


def _frames(data):
    """Yield the payloads of a binary event stream. Under `invoke`, each holds an event in base64."""
    while data:
        size, header_size = struct.unpack(">II", data[:8])
        payload = data[12 + header_size : size - 4]
        inner = json.loads(payload).get("bytes")
        yield base64.b64decode(inner) if inner else payload
        data = data[size:]


def documents(data, content_type):
    """Return the JSON of a reply: its body, or each event of its stream."""
    if "amazon.eventstream" in content_type:
        texts = list(_frames(data))
    elif "event-stream" in content_type:
        texts = [line[5:] for line in data.splitlines() if line.startswith(b"data:")]
    else:
        texts = [data]
    return [json.loads(text) for text in texts if text.lstrip().startswith(b"{")]


def text_in(value):
    """Return what the model says in a reply or a turn, without its thinking and its tools' results."""
    if isinstance(value, list):
        return "".join(map(text_in, value))
    if not isinstance(value, dict) or value.get("thought"):
        return ""
    kind = str(value.get("type", ""))
    if kind.startswith("response."):
        return value["delta"] if kind == "response.output_text.delta" else ""
    if kind.endswith(("_result", "_call", "_use")) or kind == "reasoning":
        return ""
    said = [value[key] for key in ("text", "content") if isinstance(value.get(key), str)]
    inside = ("choices", "message", "delta", "content", "content_block", "output", "candidates", "parts")
    return "".join(said) + text_in([value.get(key) for key in inside])


def history_of(request):
    """Return the messages of a request, as a list."""
    given = next((request[key] for key in HISTORY_KEYS if key in request), [])
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    return given if isinstance(given, list) else [given]


def _squeezed(text):
    return "".join(text.split())


def _calls_without_ids(value):
    calls = [each["functionCall"] for each in objects_in(value) if "functionCall" in each]
    return [json.dumps([call.get("name"), call.get("args") or {}], sort_keys=True) for call in calls]


@dataclass
class Call:
    name: str
    format: str
    fields: dict

    @property
    def request(self):
        return self.fields["request"] or {}

    @property
    def body(self):
        return b"" if self.fields["request"] is None else json.dumps(self.request).encode()

    @property
    def content_type(self):
        return self.fields["content_type"] or "application/octet-stream"

    @cached_property
    def reply(self):
        if "reply_base64" in self.fields:
            return base64.b64decode(self.fields["reply_base64"])
        return self.fields["reply"].encode()

    @property
    def is_streamed(self):
        return "stream" in self.content_type

    @property
    def asks_a_model(self):
        is_free = self.fields["path"].partition("?")[0].endswith(_FREE_ENDINGS)
        return self.fields["method"] == "POST" and not is_free

    @property
    def is_answered(self):
        return self.asks_a_model and self.fields["status"] < 300

    @property
    def task(self):
        """The user's first message."""
        return next((text_in(each) for each in history_of(self.request) if each.get("role") == "user"), None)

    @cached_property
    def _marks(self):
        """What a later request may hold of the reply: its ids, its calls and its text."""
        events = documents(self.reply, self.content_type)
        ids = [each.get(key) for each in objects_in(events, _NOT_SAID) for key in _ID_KEYS]
        marks = {each for each in ids if isinstance(each, str) and len(each) >= _SHORTEST_ID}
        return marks | {*_calls_without_ids(events), _squeezed(text_in(events))} - {""}

    @cached_property
    def _earlier_replies(self):
        """All that the request holds of earlier replies, as one text."""
        history = history_of(self.request)
        turns = [each for each in history if isinstance(each, dict) and each.get("role") in ("assistant", "model")]
        ids = [each.get(key) for each in objects_in(history) for key in _ID_KEYS]
        links = [self.request.get("previous_response_id"), self.request.get("thread")]
        return " ".join([*map(str, ids + links), *_calls_without_ids(history), _squeezed(text_in(turns))])

    def follows(self, earlier):
        """Say whether this request holds a part of that reply which that request did not, or has its thread."""
        if not (self.asks_a_model and earlier.is_answered):
            return False
        if self.request.get("conversation") and self.request["conversation"] == earlier.request.get("conversation"):
            return True
        return any(self._earlier_replies.count(mark) > earlier._earlier_replies.count(mark) for mark in earlier._marks)


def conversations(paths, only=""):
    """Yield the calls of each conversation whose id has this text."""
    for path in map(Path, paths):
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
            for found in (json.loads(line) for line in lines if line.strip()):
                if only in found["id"]:
                    calls = enumerate(found["calls"])
                    yield [Call(f"{found['id']}#{at}", found["format"], fields) for at, fields in calls]
