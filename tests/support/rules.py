"""What a real provider checks in a Chat or Anthropic request. It shares no code with runbrake."""

import hashlib
import json

THINKING = ("thinking", "redacted_thinking")


class Rejected(Exception):
    pass


def blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def text(content):
    return "\n".join(block.get("text", "") for block in blocks(content))


def _bare(value):
    """Without what a signature does not cover: cache marks, nulls, and text as a string or as a list."""
    if isinstance(value, list):
        return [_bare(part) for part in value if not (isinstance(part, dict) and part.get("type") in THINKING)]
    if not isinstance(value, dict):
        return value
    kept = {key: part for key, part in value.items() if key != "cache_control" and part is not None}
    return {key: _bare(blocks(part) if key in ("content", "system") else part) for key, part in kept.items()}


def prefix(body, upto=None):
    return _bare({"system": body.get("system"), "tools": body.get("tools"), "messages": body["messages"][:upto]})


def _seal(body, upto, thought, follows):
    return hashlib.sha256(json.dumps([prefix(body, upto), thought, follows], sort_keys=True).encode()).hexdigest()[:32]


def sign(body, thought):
    """Binds a thought to the system prompt, the tools, every earlier message and the thought before it."""
    earlier = [b["signature"] for m in body["messages"] for b in blocks(m["content"]) if b["type"] == "thinking"]
    follows = earlier[-1].split(".")[0] if earlier else ""
    return f"{_seal(body, None, thought, follows)}.{follows}"


def _check_signatures(body):
    previous, verified = None, 0
    for at, message in enumerate(body["messages"]):
        for block in blocks(message["content"]):
            if block["type"] == "thinking":
                seal, _, follows = block.get("signature", "").partition(".")
                if seal != _seal(body, at, block["thinking"], follows):
                    raise Rejected(f"messages.{at}: invalid signature in a thinking block")
                if previous is not None and follows != previous:
                    raise Rejected(f"messages.{at}: a thinking block before this one was left out")
                previous, verified = seal, verified + 1
    return verified


def check_anthropic(body):
    """Returns how many signatures it verified."""
    if not isinstance(body.get("max_tokens", 1), int) or body.get("max_tokens", 1) < 1:
        raise Rejected("max_tokens: must be at least 1")
    budget = body.get("thinking", {}).get("budget_tokens")
    if budget is not None and not 1024 <= budget < body.get("max_tokens", budget + 1):
        raise Rejected("thinking.budget_tokens: must be at least 1024, and below max_tokens")
    if json.dumps(body).count('"cache_control": {') > 4:
        raise Rejected("at most 4 blocks may have cache_control")
    asked = []
    for at, message in enumerate(m for m in body["messages"] if m["role"] != "system"):
        content = blocks(message["content"])
        if not content or any(block["type"] == "text" and not block["text"].strip() for block in content):
            raise Rejected(f"messages.{at}: content must not be empty")
        answered = [block["tool_use_id"] for block in content if block["type"] == "tool_result"]
        if sorted(answered) != sorted(asked):
            raise Rejected(f"messages.{at}: tool_use ids {asked} are answered by {answered}")
        if any(block["type"] != "tool_result" for block in content[: len(answered)]):
            raise Rejected(f"messages.{at}: tool_result blocks must come first")
        calls = [block for block in content if block["type"] == "tool_use"]
        if any(not call.get("id") or not isinstance(call.get("input"), dict) for call in calls):
            raise Rejected(f"messages.{at}: a tool_use needs an id, and an object as input")
        asked = [call["id"] for call in calls]
    if asked:
        raise Rejected(f"tool_use ids {asked} have no tool_result")
    return _check_signatures(body)


def check_chat(body):
    if "stream_options" in body and not body.get("stream"):
        raise Rejected("stream_options is only allowed with stream")
    if "max_tokens" in body and "max_completion_tokens" in body:
        raise Rejected("max_tokens and max_completion_tokens cannot both be set")
    asked = []
    for at, message in enumerate(body["messages"]):
        if message["role"] == "tool":
            if message["tool_call_id"] not in asked:
                raise Rejected(f"messages[{at}] answers no call")
            asked.remove(message["tool_call_id"])
            continue
        if asked:
            break
        if message.get("tool_calls") == [] or (message.get("content") is None and not message.get("tool_calls")):
            raise Rejected(f"messages[{at}] needs content or at least one call")
        for call in message.get("tool_calls") or []:
            if not call.get("id") or (
                call["type"] == "function" and not isinstance(call["function"]["arguments"], str)
            ):
                raise Rejected(f"messages[{at}]: a call needs an id, and text as arguments")
            asked.append(call["id"])
    if asked:
        raise Rejected(f"the calls {asked} have no result")
    return 0
