"""An ordinary agent loop with one tool in its own process. It knows nothing of runbrake."""

import json
from dataclasses import dataclass

import aiohttp

from runbrake.formats.documents import Json

TASK = "What was Acme Ltd's revenue in 2026?"
_TOOLS = [{"type": "function", "function": {"name": "search_web", "parameters": {"type": "object"}}}]


@dataclass
class Run:
    searches: int = 0
    answer: str | None = None
    error: str | None = None


def search_web(query: str) -> str:
    return f"Results for {query!r}: " + "An unrelated page about another company of that name. " * 40


async def run(base_url: str, model: str, max_turns: int) -> Run:
    """Work on the task until the model answers, a request fails, or `max_turns` have passed."""
    result = Run()
    messages: list[Json] = [{"role": "user", "content": TASK}]
    async with aiohttp.ClientSession() as http:
        for _ in range(max_turns):
            request = {"model": model, "messages": messages, "tools": _TOOLS}
            async with http.post(f"{base_url}/chat/completions", json=request) as response:
                reply = await response.json()
            if not response.ok:
                result.error = f"HTTP {response.status}: {reply['error']['message']}"
                break
            message = reply["choices"][0]["message"]
            messages.append(message)
            if not message.get("tool_calls"):
                result.answer = message["content"]
                break
            for call in message["tool_calls"]:
                result.searches += 1
                found = search_web(**json.loads(call["function"]["arguments"]))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": found})
    return result
