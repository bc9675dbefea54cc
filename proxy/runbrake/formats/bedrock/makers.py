"""Tells what an InvokeModel request asks for. Each maker has a body of its own, and an ARN may name no maker."""

import re

from runbrake.formats.documents import split_object

# A foundation model's id is `maker.name`, perhaps after a region or at the end of an ARN.
_NAMES_A_MAKER = re.compile(r"[a-z][a-z0-9-]*\.[a-z][^/]*\Z")
_EMBEDDING_KEYS = {
    *("inputText", "inputImage"),  # Titan
    *("texts", "input_type"),  # Cohere
    "singleEmbeddingParams",  # Nova
}
_WRITING_KEYS = {"messages", "prompt", "textGenerationConfig"}


def _keys(data: bytes) -> set[str]:
    try:
        return set(split_object(data))
    except (ValueError, RecursionError):
        return set()


def _may_be(model: str, word: str) -> bool:
    """Say whether a model's id has this word in it, or else says nothing of the model."""
    named = _NAMES_A_MAKER.search(model)
    return not named or word in named[0]


def is_messages(data: bytes) -> bool:
    """Other makers have `messages` too, but no version of Anthropic's."""
    return {"anthropic_version", "messages"} <= _keys(data)


def is_claude(model: str, data: bytes) -> bool:
    # Another maker's model may ignore the version, and would answer with calls in a form that nothing here reads.
    return _may_be(model, "anthropic.") and is_messages(data)


def is_an_embedding(model: str, data: bytes) -> bool:
    keys = _keys(data)
    return _may_be(model, "embed") and bool(keys & _EMBEDDING_KEYS) and not keys & _WRITING_KEYS
