"""What Bedrock checks in a Converse request. Where its models differ, this is as strict as the strictest.

Shapes are checked against botocore's own model of the API. The request is then put in Claude's form, as Bedrock does,
and checked as that.
"""

import json
import re
from functools import cache
from itertools import pairwise

import botocore.session
from botocore.validate import ParamValidator

from tests.support import rules
from tests.support.rules import Rejected

ROUTES = [f"/model/{{model}}/{action}" for action in ("converse", "converse-stream", "count-tokens")]


@cache
def _shape(operation):
    return botocore.session.Session().get_service_model("bedrock-runtime").operation_model(operation).input_shape


def unwrap(request, body):
    """Check the body's shape, and return the conversation in it. A field that the API lacks is let through."""
    counting = request.path.endswith("/count-tokens")
    shape = _shape("CountTokens" if counting else "Converse")
    report = ParamValidator().validate(body | {"modelId": request.match_info["model"]}, shape)
    errors = [line for line in report.generate_report().splitlines() if not line.startswith("Unknown parameter")]
    if errors:
        raise Rejected("; ".join(errors))
    if counting and request.match_info["model"].startswith(("us.", "eu.", "global.")):
        raise Rejected("The provided model doesn't support counting tokens.")
    return body["input"]["converse"] if counting else body


def _as_claude_block(block):
    if len(block) != 1:
        raise Rejected("a content block must have exactly one key")
    [(kind, value)] = block.items()
    if kind == "text":
        return {"type": "text", "text": value}
    if kind == "json":
        return {"type": "text", "text": json.dumps(value)}
    if kind == "reasoningContent" and "reasoningText" in value:
        thought = value["reasoningText"]
        return {"type": "thinking", "thinking": thought["text"], "signature": thought.get("signature", "")}
    if kind == "toolUse" and value.get("type") != "server_tool_use":
        if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", value["name"]):
            raise Rejected("toolUse.name failed to satisfy constraint: Member must satisfy regular expression pattern")
        return {"type": "tool_use", "id": value["toolUseId"], "name": value["name"], "input": value["input"]}
    if kind == "toolResult" and not value.get("type"):
        return {"type": "tool_result", "tool_use_id": value["toolUseId"], "content": _as_claude(value["content"])}
    return {"type": kind, kind: value}


def _as_claude(content):
    return [_as_claude_block(block) for block in content if "cachePoint" not in block]


def as_claude(body):
    messages = [message | {"content": _as_claude(message["content"])} for message in body["messages"]]
    tools = [tool for tool in body.get("toolConfig", {}).get("tools", []) if "cachePoint" not in tool]
    claude = {"system": _as_claude(body.get("system", [])) or None, "tools": tools or None, "messages": messages}
    if cap(body):
        claude["max_tokens"] = cap(body)
    return claude | body.get("additionalModelRequestFields", {})


def cap(body):
    return body.get("inferenceConfig", {}).get("maxTokens")


def check(body):
    """Returns how many signatures it verified."""
    for before, after in pairwise(body["messages"]):
        # Some models take two messages of a user in a row. An agent knows whether its own does, and runbrake cannot.
        if before["role"] == after["role"] == "user" and "[runbrake]" in json.dumps([before, after]):
            raise Rejected("A conversation must alternate between user and assistant roles.")
    for at, message in enumerate(body["messages"]):
        kinds = [next(iter(block)) for block in message["content"]]
        if {"toolUse", "toolResult"} & set(kinds) and "toolConfig" not in body:
            raise Rejected("The toolConfig field must be defined when using toolUse and toolResult content blocks.")
        if message["role"] == "user" and {"toolResult", "text"} <= set(kinds):
            raise Rejected(f"messages.{at}: Conversation blocks and tool result blocks cannot be in the same turn.")
        if any(pair in pairwise(["", *kinds]) for pair in [("", "cachePoint"), ("reasoningContent", "cachePoint")]):
            raise Rejected(f"messages.{at}: There is nothing available to cache.")
    if json.dumps(body).count('"cachePoint": {') > 4:
        raise Rejected("A maximum of 4 blocks with cache_control may be provided.")
    return rules.check_anthropic(as_claude(body))
