"""An ordinary agent on an official SDK. All that it knows of runbrake is a base URL in its environment."""

import inspect
import json
import os
import ssl
from unittest import mock

import anthropic
import httpx2
import openai
from botocore.exceptions import ClientError
from google import genai

from tests.support import bedrock_client, hosted

ERRORS = (openai.APIError, anthropic.APIError, genai.errors.APIError, ClientError)
STYLES = ["chat", "chat-stream", "anthropic", "anthropic-stream"]
ALL_STYLES = [
    *STYLES,
    *("responses", "responses-stream", "responses-chained", "responses-chained-stream"),
    *("gemini", "gemini-stream"),
    *("bedrock", "bedrock-stream"),
]
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
"""Agents speak plain HTTP. Given no context, each client builds its own, which blocks the event loop meanwhile."""


class Agent:
    """Other keywords go to the SDK's call; for Gemini, into its `config`."""

    def __init__(self, style, environment, tools=None, prompt="Find the answer.", model="test-model", **options):
        self.format, self.stream, self.chained = style.split("-")[0], style.endswith("stream"), "chained" in style
        self.anthropic = self.format == "anthropic"
        self.tools = tools or {}
        self.messages = []
        """The whole conversation as the agent knows it, even where it sends only what is new."""
        self.say(prompt)
        self.options = {"model": model} | ({"max_tokens": 2000} if self.anthropic else {}) | options
        self.ran = []
        self.replies = []
        self.responses = []
        """Every HTTP response, the SDK's own retries included."""
        self.may_retry = False
        """The SDK's retries stay on, as a user's would. So that none hides a fault, one fails the test by default."""
        self._retried_after = []
        self._link, self._on_server = {}, 0
        hooks = {"request": [self._note_retry], "response": [self._note]}
        settings = {"event_hooks": hooks, "trust_env": False, "verify": _TLS}
        with mock.patch.dict(os.environ, environment, clear=True):
            if self.format == "gemini":
                self._transport = httpx2.AsyncClient(timeout=None, **settings)
                tls = {"client_args": {"verify": _TLS}, "async_client_args": {"verify": _TLS, "ssl": _TLS}}
                self.client = genai.Client(http_options={"httpx_async_client": self._transport, **tls})
            elif self.format == "bedrock":
                headers = self.options.pop("extra_headers", None)
                self._transport = httpx2.AsyncClient(timeout=None, headers=headers, **settings)
                self.client = bedrock_client.Client(self._transport)
            else:
                self._transport = (anthropic if self.anthropic else openai).DefaultAsyncHttpxClient(**settings)
                sdk = hosted.claude_client(style) if self.anthropic else openai.AsyncOpenAI
                self.client = sdk(http_client=self._transport)

    async def close(self):
        await self._transport.aclose()
        assert self.may_retry or not self._retried_after, f"the SDK retried, after {self._retried_after}"

    def say(self, text):
        in_blocks = {"gemini": {"parts": [{"text": text}]}, "bedrock": {"content": [{"text": text}]}}
        content = in_blocks.get(self.format, {"content": text})
        self.messages.append({"role": "user", **content})

    async def _note_retry(self, request):
        attempt = request.headers.get("amz-sdk-request", "attempt=1")
        if request.headers.get("x-stainless-retry-count", "0") != "0" or "attempt=1" not in attempt:
            self._retried_after.append([response.status_code for response in self.responses])

    async def _note(self, response):
        self.responses.append(response)

    async def run(self, say=None, between_steps=None):
        if say:
            self.say(say)
        while True:
            text, calls = await self.step()
            if between_steps:
                await between_steps()
            if not calls:
                return text
            await self.use_tools(calls)

    async def step(self):
        return await getattr(self, f"_{self.format}_step")()

    async def use_tools(self, calls):
        results = []
        for call_id, name, arguments in calls:
            self.ran.append((name, arguments))
            result = self.tools.get(name, lambda **given: f"result for {json.dumps(given)}")(**arguments)
            results.append((call_id, await result if inspect.isawaitable(result) else result))
        if self.anthropic:
            content = [{"type": "tool_result", "tool_use_id": key, "content": text} for key, text in results]
            self.messages.append({"role": "user", "content": content})
        elif self.format == "gemini":
            named = zip((name for _, name, _ in calls), (text for _, text in results), strict=True)
            parts = [{"function_response": {"name": name, "response": {"output": text}}} for name, text in named]
            self.messages.append({"role": "user", "parts": parts})
        elif self.format == "bedrock":
            content = [{"toolResult": {"toolUseId": key, "content": [{"text": text}]}} for key, text in results]
            self.messages.append({"role": "user", "content": content})
        elif self.format == "responses":
            kinds = {
                item["call_id"]: item["type"]
                for item in self.messages
                if item.get("type", "").endswith("_call") and "call_id" in item
            }
            self.messages += [{"type": f"{kinds[key]}_output", "call_id": key, "output": text} for key, text in results]
        else:
            self.messages += [{"role": "tool", "tool_call_id": key, "content": text} for key, text in results]

    async def _chat_step(self):
        tools = [{"type": "function", "function": {"name": "search_web", "parameters": {"type": "object"}}}]
        request = {"messages": self.messages, "tools": tools, **self.options}
        if self.stream:
            async with self.client.chat.completions.stream(**request) as stream:
                reply = await stream.get_final_completion()
        else:
            reply = await self.client.chat.completions.create(**request)
        message = reply.choices[0].message
        assert message.role == "assistant"
        self.replies.append(reply)
        self.messages.append(message.model_dump(exclude_none=True))
        return message.content, [
            (c.id, c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or []
        ]

    async def _anthropic_step(self):
        tools = [{"name": "search_web", "input_schema": {"type": "object"}}]
        request = {"system": "Be brief.", "messages": self.messages, "tools": tools, **self.options}
        if self.stream:
            async with self.client.messages.stream(**request) as stream:
                reply = await stream.get_final_message()
        else:
            reply = await self.client.messages.create(**request)
        self.replies.append(reply)
        self.messages.append({"role": "assistant", "content": [b.model_dump(exclude_none=True) for b in reply.content]})
        text = "".join(block.text for block in reply.content if block.type == "text")
        return text, [(block.id, block.name, block.input) for block in reply.content if block.type == "tool_use"]

    async def _responses_step(self):
        tools = [{"type": "function", "name": "search_web", "parameters": {"type": "object"}, "strict": False}]
        state = self._link if self.chained else {"store": False, "include": ["reasoning.encrypted_content"]}
        new = self.messages[self._on_server :]
        request = {"instructions": "Be brief.", "input": new, "tools": tools, **state, **self.options}
        reply = await (self._responses_stream(request) if self.stream else self.client.responses.create(**request))
        self.replies.append(reply)
        self.messages += [item.to_dict(exclude_none=True) for item in reply.output]
        if self.chained:
            self._link, self._on_server = {"previous_response_id": reply.id}, len(self.messages)
        return reply.output_text, [
            (c.call_id, c.name, json.loads(c.arguments) if c.type == "function_call" else {"input": c.input})
            for c in reply.output
            if c.type in ("function_call", "custom_tool_call")
        ]

    async def _responses_stream(self, request):
        """Some clients read the items as they end and some read the last event, so the two must agree."""
        done = []
        async with self.client.responses.stream(**request) as stream:
            async for event in stream:
                if event.type == "response.output_item.done":
                    done.append(event.item.id)
                elif event.type in ("error", "response.failed"):
                    fields = (event.response if event.type == "response.failed" else event).to_dict()
                    error = fields.get("error") or fields
                    raise openai.APIError(error["message"], self.responses[-1].request, body=fields | error)
                elif event.type in ("response.completed", "response.incomplete"):
                    assert [item.id for item in event.response.output] == done
                    reply = event.response
                    break
            else:
                raise openai.APIError("the stream ended early", self.responses[-1].request, body={})
            async for event in stream:
                raise AssertionError(f"{event.type} after the end of the response")
        return reply

    async def _gemini_step(self):
        """A streamed reply is kept as one content. Its entry in `replies` is the last chunk, with every part."""
        tools = [{"function_declarations": [{"name": "search_web", "parameters_json_schema": {"type": "object"}}]}]
        config = {"system_instruction": "Be brief.", "tools": tools, "automatic_function_calling": {"disable": True}}
        config |= self.options
        request = {"model": config.pop("model"), "contents": self.messages, "config": config}
        if self.stream:
            chunks = [chunk async for chunk in await self.client.aio.models.generate_content_stream(**request)]
        else:
            chunks = [await self.client.aio.models.generate_content(**request)]
        reply, parts = chunks[-1], [part for chunk in chunks for part in chunk.parts or []]
        assert [chunk for chunk in chunks[:-1] if chunk.candidates and chunk.candidates[0].finish_reason] == []
        reply.candidates[0].content = genai.types.Content(role="model", parts=parts)
        self.replies.append(reply)
        self.messages.append(reply.candidates[0].content.model_dump(mode="json", exclude_none=True))
        text = "".join(part.text for part in parts if part.text and not part.thought)
        return text, [(call.id, call.name, call.args) for part in parts if (call := part.function_call)]

    async def _bedrock_step(self):
        """A streamed reply is kept as the whole one that it stands for."""
        request = {"system": [{"text": "Be brief."}], "messages": self.messages, "toolConfig": bedrock_client.TOOLS}
        request = {key: value for key, value in (request | self.options).items() if value is not None}
        request["modelId"] = request.pop("model")
        reply = await self.client.call("converse_stream" if self.stream else "converse", **request)
        if self.stream:
            reply = bedrock_client.assemble(reply["stream"])
        self.replies.append(reply)
        message = reply["output"]["message"]
        self.messages.append(message)
        uses = [block["toolUse"] for block in message["content"] if "toolUse" in block]
        calls = [(use["toolUseId"], use["name"], use["input"]) for use in uses if use.get("type") != "server_tool_use"]
        assert bool(calls) == (reply["stopReason"] == "tool_use")
        return "".join(block.get("text", "") for block in message["content"]), calls


def stop_in(error):
    """The `runbrake` object of a stop, from an HTTP error or from an error event."""
    if isinstance(error, genai.errors.APIError):
        return error.details.get("runbrake") or error.details["error"].get("runbrake")
    if isinstance(error, ClientError):
        return error.document.get("runbrake")
    if isinstance(error, openai.APIStatusError):
        return error.response.json()["runbrake"]
    return error.body.get("runbrake")
