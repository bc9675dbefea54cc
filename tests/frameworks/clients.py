"""The clients under test: how to start each, what its policy needs, and how a model speaks to it."""

import json
from dataclasses import dataclass

from tests.support.provider import Turn, asks, call

ANSWER = "It is 330 metres high."
THOUGHT = "Let me work out the next step."


@dataclass
class Client:
    command: str
    format: str
    streams: bool = False
    policy = ""
    outcome = "completed"
    """Of a run that reaches its answer."""

    @property
    def thinking(self):
        """OpenAI returns none in Chat Completions."""
        return "" if self.format == "chat" else THOUGHT

    def asks(self, *calls):
        return asks(*calls, thinking=self.thinking)

    def answers(self):
        return Turn(ANSWER, thinking=self.thinking)


class AnswersByTool(Client):
    policy = "finish_tools: {final_answer: completed}"

    def answers(self):
        return self.asks(call("final_answer", answer=ANSWER))


class WritesCode(AnswersByTool):
    policy = r"""text_actions: {pattern: '\b(?P<tool>search_web|read_page|final_answer)\((?P<args>.*)\)'}"""

    def asks(self, *calls):
        """With no closing tag: that is a stop sequence, which a provider leaves out."""
        lines = [f"{c.name}({', '.join(f'{k}={v!r}' for k, v in json.loads(c.text).items())})" for c in calls]
        return Turn("\n".join([f"Thought: {THOUGHT}", "<code>", *lines, ""]))


CLIENTS = {
    "agents-run": Client("with_openai_agents.py run", "responses"),
    "agents-streamed": Client("with_openai_agents.py streamed", "responses", streams=True),
    "agents-chained": Client("with_openai_agents.py chained", "responses"),
    "langchain-openai": Client("with_langchain.py openai:gpt-5.5 invoke", "chat"),
    "langchain-openai-streamed": Client("with_langchain.py openai:gpt-5.5 stream", "chat", streams=True),
    "langchain-anthropic": Client("with_langchain.py anthropic:claude-sonnet-4-6 invoke", "anthropic"),
    "pydantic-openai": Client("with_pydantic_ai.py openai:gpt-5.5", "responses"),
    "pydantic-anthropic": Client("with_pydantic_ai.py anthropic:claude-sonnet-4-6", "anthropic", streams=True),
    "pydantic-google": Client("with_pydantic_ai.py google:gemini-3-flash-preview", "gemini"),
    "genai-automatic": Client("with_google_genai.py generate", "gemini"),
    "genai-streamed-chat": Client("with_google_genai.py chat", "gemini", streams=True),
    "smolagents-tools": AnswersByTool("with_smolagents.py ToolCallingAgent", "chat"),
    "smolagents-code": WritesCode("with_smolagents.py CodeAgent", "chat"),
}
