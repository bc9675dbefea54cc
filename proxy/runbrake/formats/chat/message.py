"""Puts the message of a Chat Completions stream together from its deltas, all but its calls."""

from runbrake.formats.content import text_of
from runbrake.formats.documents import Growing, Json, as_objects, as_text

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
