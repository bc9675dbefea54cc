"""Reads a Gemini reply, or one chunk of a stream, which has the same form: its parts, its calls and its usage."""

from collections import Counter
from collections.abc import Collection

from runbrake.core.types import Unpriced, Usage, digest
from runbrake.formats import grouped, reported_cost, strict
from runbrake.formats.documents import Json, as_count, as_object, as_objects, as_text
from runbrake.formats.reply import Reply, with_more_output

_SIGNATURE = "thoughtSignature"
_TIERS_ON_VERTEX = {"ON_DEMAND": "standard", "ON_DEMAND_PRIORITY": "priority", "ON_DEMAND_FLEX": "flex"}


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


def _by_modality(counts: Json, *keys: str) -> Counter[str]:
    tokens: Counter[str] = Counter()
    for key in keys:
        for each in as_objects(counts.get(key)):
            tokens[as_text(each.get("modality"))] += as_count(each.get("tokenCount"))
    # The pages of a document are billed as images.
    tokens["IMAGE"] += tokens["DOCUMENT"]
    return tokens


def _searches(grounding: Json) -> int:
    """Count the distinct queries that are not empty, of each kind."""
    searches = 0
    for key in ("webSearchQueries", "imageSearchQueries"):
        queries = grounding.get(key)
        if isinstance(queries, list):
            searches += len({as_text(query).strip() for query in queries} - {""})
    return searches


def read_usage(counts: Json, grounding: Json) -> Usage | None:
    if "promptTokenCount" not in counts:
        return None
    thoughts = as_count(counts.get("thoughtsTokenCount"))
    cached = _by_modality(counts, "cacheTokensDetails")
    # An embedding spells the first of these without its `s`.
    fresh = _by_modality(counts, "promptTokensDetails", "promptTokenDetails", "toolUsePromptTokensDetails") - cached
    written = _by_modality(counts, "candidatesTokensDetails")
    return Usage(
        as_count(counts["promptTokenCount"]) + as_count(counts.get("toolUsePromptTokenCount")),
        as_count(counts.get("candidatesTokenCount")) + thoughts,
        as_count(counts.get("cachedContentTokenCount")),
        audio_input=fresh["AUDIO"],
        image_input=fresh["IMAGE"],
        video_input=fresh["VIDEO"],
        audio_output=written["AUDIO"],
        image_output=written["IMAGE"],
        video_output=written["VIDEO"],
        cached_audio=cached["AUDIO"],
        cached_image=cached["IMAGE"],
        reasoning=thoughts,
        searches=_searches(grounding),
    )


def tier_named(name: object) -> dict[str, str]:
    """Read a `serviceTier`, which may be spelt as `priority` or as `SERVICE_TIER_PRIORITY`."""
    tier = as_text(name).lower().removeprefix("service_tier_")
    if tier in ("", "unspecified"):
        return {}
    return {"service_tier": tier}


def _unpriced(grounding: Json) -> list[Unpriced]:
    """Grounding in Google Maps or in Vertex AI Search is billed by the use, at a price that no list has."""
    used_maps = any("maps" in chunk for chunk in as_objects(grounding.get("groundingChunks")))
    if used_maps or grounding.get("retrievalQueries"):
        return [Unpriced.HOSTED_TOOL]
    return []


def continuation_id(token: object) -> str:
    """Name a reply by the token with which it can be continued. The SDK sends that back in URL-safe base64."""
    text = as_text(token).replace("+", "-").replace("/", "_").rstrip("=")
    return digest(text) if text else ""


def make_reply(parts: list[Json], candidate: Json, counts: Json, model: object) -> Reply:
    reason = candidate.get("finishReason")
    grounding = as_object(candidate.get("groundingMetadata"))
    tier_on_vertex = _TIERS_ON_VERTEX.get(as_text(counts.get("trafficType")))
    return Reply(
        model_turn([part for part in parts if part not in ({"text": ""}, {})]),
        read_usage(counts, grounding),
        final=reason == "STOP" and not any(map(call_in, parts)),
        cut=reason == "MAX_TOKENS",
        id=continuation_id(candidate.get("continuationToken")),
        tier=tier_named(tier_on_vertex) | tier_named(counts.get("serviceTier")),
        model=as_text(model),
        cost=reported_cost.in_usage(counts),
        unpriced=_unpriced(grounding),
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
