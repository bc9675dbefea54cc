"""A request as the provider saw it, read the same way whatever its format."""

import json
from dataclasses import dataclass, field

from aiohttp import web

from tests.support import bedrock_rules, gemini_rules, responses_rules, rules


@dataclass
class Asked:
    request: web.Request
    raw: bytes
    body: dict
    format: str
    history: list = field(default_factory=list)
    """Messages, items or Gemini's turns: all that the model reads, with what `previous_response_id` stands for."""
    signatures: int = 0
    sent: bytes = b""

    def check(self, stored):
        if self.format == "responses":
            self.history = stored.history(self.body)
            self.signatures = responses_rules.check(self.body, self.history)
        elif self.format == "gemini":
            self.history = gemini_rules.history(self.body)
            self.signatures = gemini_rules.check(self.body, self.history)
        elif self.format == "bedrock":
            self.history = self.body["messages"]
            self.signatures = bedrock_rules.check(self.body)
        else:
            self.history = self.body["messages"]
            self.signatures = (rules.check_anthropic if self.anthropic else rules.check_chat)(self.body)

    @property
    def anthropic(self):
        return self.format == "anthropic"

    @property
    def model(self):
        return self.request.match_info.get("model") or self.body["model"]

    @property
    def streamed(self):
        return self.request.path.endswith((":streamGenerateContent", "-stream")) or bool(self.body.get("stream"))

    @property
    def prefix(self):
        """The system prompt, the tools and the messages, without what a client may spell in two ways."""
        if self.format in ("chat", "anthropic"):
            return rules.prefix(self.body)
        if self.format == "bedrock":
            return rules.prefix(bedrock_rules.as_claude(self.body))
        return (gemini_rules if self.format == "gemini" else responses_rules).prefix(self.body, self.history)

    @property
    def results(self):
        if self.format == "chat":
            return [rules.text(m["content"]) for m in self.history if m["role"] == "tool"]
        if self.format in ("anthropic", "bedrock"):
            messages = self.history if self.anthropic else bedrock_rules.as_claude(self.body)["messages"]
            every = [block for message in messages for block in rules.blocks(message["content"])]
            return [rules.text(block.get("content")) for block in every if block["type"] == "tool_result"]
        return (gemini_rules if self.format == "gemini" else responses_rules).results(self.history)

    @property
    def said(self):
        """The text of each message from the user that has any."""
        contents = [m.get("parts") or m["content"] for m in self.history if m.get("role") == "user"]
        texts = [[block["text"] for block in rules.blocks(content) if "text" in block] for content in contents]
        return ["\n".join(each) for each in texts if each]

    @property
    def turns(self):
        if self.format == "responses":
            return responses_rules.turns(self.history)
        return sum(message["role"] in ("assistant", "model") for message in self.history)

    @property
    def told(self):
        """Whether the latest result is from runbrake."""
        return any("[runbrake]" in result for result in self.results[-1:])

    @property
    def tokens(self):
        return len(json.dumps(self.prefix, ensure_ascii=False)) // 4

    @property
    def cap(self):
        if self.format == "gemini":
            return gemini_rules.cap(self.body)
        if self.format == "bedrock":
            return bedrock_rules.cap(self.body)
        return next(
            filter(None, map(self.body.get, ("max_output_tokens", "max_completion_tokens", "max_tokens"))), None
        )
