"""An ordinary agent on an official SDK. All that it knows of runbrake is a base URL in its environment."""

import inspect
import json
import os
from unittest import mock

import anthropic
import openai

ERRORS = (openai.APIError, anthropic.APIError)
STYLES = ["chat", "chat-stream", "anthropic", "anthropic-stream"]


class Agent:
    def __init__(self, style, environment, tools=None, prompt="Find the answer.", model="test-model", **options):
        self.anthropic, self.stream = style.startswith("anthropic"), style.endswith("stream")
        self.tools = tools or {}
        self.messages = [{"role": "user", "content": prompt}]
        self.options = {"model": model} | ({"max_tokens": 2000} if self.anthropic else {}) | options
        self.ran = []
        self.replies = []
        self.responses = []
        """Every HTTP response, the SDK's own retries included."""
        sdk = anthropic if self.anthropic else openai
        transport = sdk.DefaultAsyncHttpxClient(event_hooks={"response": [self._note]}, trust_env=False, verify=False)
        with mock.patch.dict(os.environ, environment, clear=True):
            self.client = (anthropic.AsyncAnthropic if self.anthropic else openai.AsyncOpenAI)(http_client=transport)

    async def _note(self, response):
        self.responses.append(response)

    async def run(self, say=None, between_steps=None):
        if say:
            self.messages.append({"role": "user", "content": say})
        while True:
            text, calls = await self.step()
            if between_steps:
                await between_steps()
            if not calls:
                return text
            await self.use_tools(calls)

    async def step(self):
        return await (self._messages_step() if self.anthropic else self._chat_step())

    async def use_tools(self, calls):
        results = []
        for call_id, name, arguments in calls:
            self.ran.append((name, arguments))
            result = self.tools.get(name, lambda **given: f"result for {json.dumps(given)}")(**arguments)
            results.append((call_id, await result if inspect.isawaitable(result) else result))
        if self.anthropic:
            content = [{"type": "tool_result", "tool_use_id": key, "content": text} for key, text in results]
            self.messages.append({"role": "user", "content": content})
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

    async def _messages_step(self):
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


def stop_in(error):
    """The `runbrake` object of a stop, from an HTTP error or from an error event."""
    if isinstance(error, openai.APIStatusError):
        return error.response.json()["runbrake"]
    return error.body.get("runbrake")
