"""Reads a Gemini reply, or one chunk of a stream, which has the same form: its parts, its calls and its usage."""

from collections.abc import Collection

from runbrake.core.types import Usage
from runbrake.formats import grouped, strict
from runbrake.formats.documents import Json, as_count, as_object, as_objects
from runbrake.formats.reply import Reply, with_more_output

_SIGNATURE = "thoughtSignature"


def call_in(part: Json) -> Json:
    """Return the call in a part, or an empty object. The API takes each key in either spelling."""
    return as_object(part.get("functionCall") or part.get("function_call"))


def first_candidate(document: Json) -> Json:
    return next(iter(as_objects(document.get("candidates"))), {})


def parts_in(document: Json) -> list[Json]:
    content = as_object(first_candidate(document).get("content"))
    return as_objects(content.get("parts"))


def checked_calls(document: Json) -> list[Json]:
    """Return the calls of the first candidate, and refuse any others."""
    calls = []
    for position, candidate in enumerate(strict.objects_at(document, "candidates")):
        for part in strict.objects_at(strict.object_at(candidate, "content"), "parts"):
            camel_case = strict.object_at(part, "functionCall")
            snake_case = strict.object_at(part, "function_call")
            call = camel_case or snake_case
            if not call:
                continue
            if position > 0 or (camel_case and snake_case):
                raise strict.stray_call()
            strict.name_of(call)
            calls.append(call)
    return calls


def model_turn(parts: list[Json]) -> Json:
    return grouped.message("assistant", [{"role": "model", "parts": parts}])


def _read_usage(counts: Json, candidate: Json) -> Usage | None:
    if "promptTokenCount" not in counts:
        return None
    thoughts = as_count(counts.get("thoughtsTokenCount"))
    modalities = as_objects(counts.get("promptTokensDetails"))
    queries = as_object(candidate.get("groundingMetadata")).get("webSearchQueries")
    return Usage(
        as_count(counts["promptTokenCount"]) + as_count(counts.get("toolUsePromptTokenCount")),
        as_count(counts.get("candidatesTokenCount")) + thoughts,
        as_count(counts.get("cachedContentTokenCount")),
        audio_input=sum(as_count(each.get("tokenCount")) for each in modalities if each.get("modality") == "AUDIO"),
        reasoning=thoughts,
        searches=len(queries) if isinstance(queries, list) else 0,
    )


def make_reply(parts: list[Json], candidate: Json, counts: Json) -> Reply:
    reason = candidate.get("finishReason")
    return Reply(
        model_turn([part for part in parts if part not in ({"text": ""}, {})]),
        _read_usage(counts, candidate),
        final=reason == "STOP" and not any(map(call_in, parts)),
        cut=reason == "MAX_TOKENS",
    )


def with_parts(document: Json, parts: list[Json]) -> Json:
    """Return the document with one candidate, which has these parts. Clients need at least one part."""
    candidate = first_candidate(document)
    content = as_object(candidate.get("content")) | {"role": "model", "parts": parts or [{"text": ""}]}
    return document | {"candidates": [candidate | {"content": content}]}


def with_output_added(document: Json, tokens: int) -> Json:
    return with_more_output(document, "usageMetadata", ("candidatesTokenCount", "totalTokenCount"), tokens)


class CallFilter:
    """Drops refused calls. Only the first of parallel calls is signed, so the first one left takes the signature."""

    def __init__(self, refused: Collection[int], already_passed: int = 0) -> None:
        self._refused = refused
        self._position = already_passed
        self._has_kept_one = already_passed > 0
        self._signature: Json = {}

    def keep(self, parts: list[Json]) -> list[Json]:
        """Return the parts that stay. A stream's chunks go through one filter, in order."""
        kept = []
        for part in parts:
            if not call_in(part):
                kept.append(part)
                continue
            if self._position not in self._refused:
                kept.append(part if self._has_kept_one else self._signature | part)
                self._has_kept_one = True
            elif _SIGNATURE in part and not self._signature:
                self._signature = {_SIGNATURE: part[_SIGNATURE]}
            self._position += 1
        return kept
