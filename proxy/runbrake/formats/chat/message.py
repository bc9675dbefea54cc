"""Puts the message of a Chat Completions stream together from its deltas, all but its calls."""

from runbrake.formats.chat.calls import name_and_arguments
from runbrake.formats.content import text_of
from runbrake.formats.documents import Growing, Json, as_objects, as_text
from runbrake.formats.splicer import Listener

# These fields of a delta are pieces of a text. Any other replaces the value before it.
_TEXTS = ("content", "refusal", "reasoning", "reasoning_content")


class StreamedMessage(Growing):
    def add_delta(self, delta: Json) -> None:
        for key, value in delta.items():
            # Mistral goes back and forth between a string and a list of parts.
            if key == "content" and isinstance(value, list):
                self.add(key, text_of(delta))
            elif key not in ("role", "tool_calls"):
                self.add(key, value, is_text=key in _TEXTS)

    def whole(self) -> Json:
        message = super().whole()
        if "thinking_blocks" in message:
            message["thinking_blocks"] = _signed_blocks(as_objects(message["thinking_blocks"]))
        return message


def report_delta(delta: Json, listener: Listener) -> None:
    """Tell the listener what the model has written in a delta."""
    text = text_of(delta) or as_text(delta.get("refusal"))
    if text:
        listener("text", text)
    thinking = _thinking_in(delta)
    if thinking:
        listener("thinking", thinking)
    for piece in as_objects(delta.get("tool_calls")):
        _, arguments = name_and_arguments(piece)
        listener("arguments", arguments)


def _thinking_in(delta: Json) -> str:
    """Servers often send the same piece of thinking in several fields, so only the first counts."""
    plain = as_text(delta.get("reasoning_content")) or as_text(delta.get("reasoning"))
    if plain:
        return plain
    for key in ("reasoning_details", "thinking_blocks", "content"):
        for part in as_objects(delta.get(key)):
            # Mistral's thinking is a list of parts within a part of the content.
            thinking = text_of({"content": part.get("thinking")})
            if key == "reasoning_details":
                thinking = as_text(part.get("text")) or as_text(part.get("summary"))
            if thinking:
                return thinking
    return ""


def _signed_blocks(pieces: list[Json]) -> list[Json]:
    """LiteLLM streams each piece of Claude's thinking as a block. Only the whole, signed block can be sent back."""
    blocks = []
    texts = []
    for piece in pieces:
        if piece.get("type") != "thinking":
            blocks.append(piece)
        elif not piece.get("signature"):
            texts.append(as_text(piece.get("thinking")))
        else:
            earlier = "".join(texts)
            texts = []
            # Some releases repeat all of the text beside the signature.
            rest = as_text(piece.get("thinking")).removeprefix(earlier)
            blocks.append(piece | {"thinking": earlier + rest})
    return blocks
