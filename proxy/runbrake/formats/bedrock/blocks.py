"""The blocks of a Converse message. Each is an object with one key, which says what it is."""

from runbrake.formats.documents import Json, as_object, as_objects, as_text, dumps


def of(holder: Json) -> list[Json]:
    """Return the blocks of a message or a result."""
    return as_objects(holder.get("content"))


def is_hosted(use: Json) -> bool:
    """Say whether Bedrock runs this tool itself. Its result then stands in the model's own turn."""
    return use.get("type") == "server_tool_use"


def is_call(block: Json) -> bool:
    use = block.get("toolUse")
    return isinstance(use, dict) and not is_hosted(use)


def is_result(block: Json) -> bool:
    return isinstance(block.get("toolResult"), dict)


def is_thinking(block: Json) -> bool:
    return "reasoningContent" in block


def is_cache_mark(block: Json) -> bool:
    return "cachePoint" in block


def text(block: Json) -> str:
    """Return what the model reads or has written as text. A tool's JSON counts, so that the rules can read it."""
    if "text" in block:
        return as_text(block["text"])
    if "json" in block:
        return dumps(block["json"]).decode()
    if "guardContent" in block:
        return as_text(as_object(as_object(block["guardContent"]).get("text")).get("text"))
    cited = of(as_object(block.get("citationsContent")))
    return "".join(as_text(part.get("text")) for part in cited)


def with_other_text(block: Json, new: str) -> Json:
    """Return a block with this text, to stand in another's place. What a guardrail was to read, it still reads."""
    if "guardContent" in block:
        return {"guardContent": {"text": block["guardContent"]["text"] | {"text": new}}}
    return {"text": new}
