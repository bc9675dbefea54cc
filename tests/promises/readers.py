"""Finds the tool calls in the bytes that an agent got, as the official SDKs do and as a very lenient client would."""

import json
import os
import warnings
from contextlib import suppress
from types import SimpleNamespace
from unittest import mock

import anthropic
import httpx2
import openai
from botocore.awsrequest import AWSResponse
from google import genai

from tests.support import bedrock_client

CALL_KEYS = ("function", "custom", "function_call", "functionCall", "toolUse")
CALL_TYPES = ("tool_use", "function_call", "custom_tool_call", "")
WAYS_TO_A_CALL = (
    *("choices", "message", "delta", "tool_calls", "candidates", "content", "parts"),
    *("output", "response", "item", "content_block", "start", "0", *CALL_KEYS),
)
MESSAGES = [{"role": "user", "content": "Hello"}]


def as_javascript_text(value):
    """JavaScript takes `["a"]` for `"a"`, and so finds a tool under either."""
    if isinstance(value, list):
        return ",".join(map(as_javascript_text, value))
    return value if isinstance(value, str) else ""


def names_in(value, key=""):
    """Yield the name of each call in a document, whatever lists and objects it is wrapped in."""
    if isinstance(value, list):
        for item in value:
            yield from names_in(item, key)
    elif isinstance(value, dict):
        if key in CALL_KEYS or as_javascript_text(value.get("type")) in CALL_TYPES:
            yield as_javascript_text(value.get("name"))
        for inner in WAYS_TO_A_CALL:
            yield from names_in(value.get(inner), key if inner == "0" else inner)


def documents_in(data):
    """Yield each document that starts a line, with the first of two equal keys and again with the last."""
    text = data.decode(json.detect_encoding(data), "ignore")
    lines = [line.removeprefix("\ufeff").removeprefix("data:").strip() for line in text.splitlines()]
    for pick in (dict, lambda pairs: dict(reversed(pairs))):
        decoder = json.JSONDecoder(object_pairs_hook=pick, strict=False)
        for at, line in enumerate(lines):
            if line.startswith(("{", "[")):
                with suppress(ValueError):
                    yield decoder.raw_decode("".join(lines[at:]))[0]


def payloads_in(data):
    """Yield the payload of each frame of AWS's event stream, whatever its checksums say."""
    while data.startswith(b"\0\0") and (size := int.from_bytes(data[:4])) >= 16:
        yield data[12 + int.from_bytes(data[4:8]) : size - 4]
        data = data[size:]


def lenient_names(data):
    documents = [document for part in (data, *payloads_in(data)) for document in documents_in(part)]
    return {name for document in documents for name in names_in(document)}


class Sdk:
    """The official SDK of a style, reading a response that has already been received."""

    def __init__(self, style):
        self.format = style.split("-")[0]
        self.streams = style.endswith("stream")
        self._response = None
        http = httpx2.Client(transport=httpx2.MockTransport(lambda _: self._response), trust_env=False)
        url = "http://127.0.0.1"
        if self.format == "gemini":
            options = {"httpx_client": http, "base_url": url}
            self._client = genai.Client(api_key="fake", vertexai=False, http_options=options)
        elif self.format == "bedrock":
            with mock.patch.dict(os.environ, bedrock_client.environment(f"{url}:1", "fake"), clear=True):
                self._client = bedrock_client.plain_client(retries={"total_max_attempts": 1})
            self._client.meta.events.register("before-send", self._answer_boto3)
        else:
            make = anthropic.Anthropic if self.format == "anthropic" else openai.OpenAI
            self._client = make(api_key="fake", base_url=url, http_client=http, max_retries=0)

    def names(self, status, content_type, data):
        """Return the names of the calls that the SDK hands over before it ends or fails."""
        self._response = httpx2.Response(status, headers={"Content-Type": content_type}, content=data)
        names = set()
        # An SDK raises all sorts of errors on a spoilt reply. What it has handed over by then still counts.
        with suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for model in getattr(self, f"_{self.format}")():
                names.update(names_in(model if isinstance(model, dict) else model.model_dump(warnings=False)))
        return names

    def _chat(self):
        completions = self._client.chat.completions
        if not self.streams:
            yield completions.create(model="m", messages=MESSAGES)
            return
        with completions.stream(model="m", messages=MESSAGES) as stream:
            yield from (event.snapshot for event in stream if event.type == "chunk")

    def _anthropic(self):
        request = {"model": "m", "max_tokens": 10, "messages": MESSAGES}
        if not self.streams:
            yield self._client.messages.create(**request)
            return
        with self._client.messages.stream(**request) as stream:
            yield from stream
            yield stream.get_final_message()

    def _responses(self):
        if not self.streams:
            yield self._client.responses.create(model="m", input="Hello")
            return
        with self._client.responses.stream(model="m", input="Hello") as stream:
            yield from stream

    def _gemini(self):
        request = {"model": "m", "contents": "Hello", "config": {"automatic_function_calling": {"disable": True}}}
        if self.streams:
            yield from self._client.models.generate_content_stream(**request)
        else:
            yield self._client.models.generate_content(**request)

    def _answer_boto3(self, request, **_):
        body = SimpleNamespace(stream=self._response.iter_bytes)
        return AWSResponse(request.url, self._response.status_code, dict(self._response.headers), body)

    def _bedrock(self):
        if not self.streams:
            yield self._client.converse(modelId="m")
            return
        for event in self._client.converse_stream(modelId="m")["stream"]:
            yield from event.values()
