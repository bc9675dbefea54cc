"""Gemini replies, and their streams. Each chunk holds whole parts."""

from collections.abc import Collection
from itertools import count

from runbrake.core.types import Usage
from runbrake.formats import grouped
from runbrake.formats.documents import Json, as_count, as_object, as_objects, as_text, loads_object
from runbrake.formats.framing import sse
from runbrake.formats.reply import Reply, with_more_output
from runbrake.formats.splicer import Splicer, StreamRules

SIGNATURE = "thoughtSignature"


def call_in(part: Json) -> Json:
    """The API takes each key in either spelling."""
    return as_object(part.get("functionCall") or part.get("function_call"))


def candidate_of(document: Json) -> Json:
    return next(iter(as_objects(document.get("candidates"))), {})


def parts_in(document: Json) -> list[Json]:
    return as_objects(as_object(candidate_of(document).get("content")).get("parts"))


def model_turn(parts: list[Json]) -> Json:
    return grouped.message("assistant", [{"role": "model", "parts": parts}])


def make_reply(parts: list[Json], candidate: Json, counts: Json) -> Reply:
    prompt, tool_prompt, written, thoughts, cached = (
        as_count(counts.get(f"{name}TokenCount"))
        for name in ("prompt", "toolUsePrompt", "candidates", "thoughts", "cachedContent")
    )
    audio = sum(
        as_count(each.get("tokenCount"))
        for each in as_objects(counts.get("promptTokensDetails"))
        if each.get("modality") == "AUDIO"
    )
    queries = as_object(candidate.get("groundingMetadata")).get("webSearchQueries")
    searches = len(queries) if isinstance(queries, list) else 0
    usage = Usage(
        prompt + tool_prompt, written + thoughts, cached, audio_input=audio, reasoning=thoughts, searches=searches
    )
    reason = candidate.get("finishReason")
    return Reply(
        model_turn([part for part in parts if part not in ({"text": ""}, {})]),
        usage if "promptTokenCount" in counts else None,
        final=reason == "STOP" and not any(map(call_in, parts)),
        cut=reason == "MAX_TOKENS",
    )


def with_output_added(document: Json, tokens: int) -> Json:
    return with_more_output(document, "usageMetadata", ("candidatesTokenCount", "totalTokenCount"), tokens)


class CallFilter:
    """Drops refused calls. Only the first of parallel calls is signed, so the first one left takes the signature."""

    def __init__(self, refused: Collection[int], seen: int = 0) -> None:
        self._refused, self._places = refused, count(seen)
        self._signature: Json = {}
        self._has_first = seen > 0

    def __call__(self, parts: list[Json]) -> list[Json]:
        kept = []
        for part in parts:
            if not call_in(part):
                kept.append(part)
            elif next(self._places) in self._refused:
                self._signature = self._signature or {key: part[key] for key in [SIGNATURE] if key in part}
            else:
                kept.append(part if self._has_first else self._signature | part)
                self._has_first = True
        return kept


def with_parts(document: Json, parts: list[Json]) -> Json:
    candidate = candidate_of(document)
    content = as_object(candidate.get("content")) | {"role": "model", "parts": parts}
    return document | {"candidates": [candidate | {"content": content}]}


class GeminiSplicer(Splicer):
    def __init__(self, rules: StreamRules) -> None:
        super().__init__(rules)
        self._start_round()

    def _start_round(self) -> None:
        self._queue: list[tuple[sse.Event, Json]] = []
        self._parts: list[Json] = []
        self._candidate: Json = {}
        self._counts: Json = {}
        self._calls_passed = 0
        self._held = self._ended = False

    @property
    def holding(self) -> bool:
        return bool(self._queue)

    def feed(self, event: sse.Event) -> bytes:
        # An error in mid-stream comes as bare JSON, with no `data:`.
        document = loads_object(event.data or event.raw) or {}
        if document.get("error"):
            self.upstream_error = True
            return event.raw
        parts = parts_in(document)
        self._parts += parts
        self._candidate |= candidate_of(document)
        self._counts |= as_object(document.get("usageMetadata"))
        blocked = as_object(document.get("promptFeedback")).get("blockReason")
        self._ended = self._ended or bool(self._candidate.get("finishReason") or blocked)
        names = [as_text(call.get("name")) for call in filter(None, map(call_in, parts))]
        self._held = self._held or self.holds_all or self._ended or any(map(self.holds, names))
        if self._held:
            self._queue.append((event, document))
            return b""
        self._calls_passed += len(names)
        return event.raw

    def reply(self) -> Reply:
        parts: list[Json] = []
        for part in self._parts:  # pieces of text are joined, but a signed part stays as it is
            if (
                parts
                and part.keys() == parts[-1].keys() <= {"text", "thought"}
                and part.get("thought") == parts[-1].get("thought")
            ):
                parts[-1] = part | {"text": as_text(parts[-1].get("text")) + as_text(part.get("text"))}
            else:
                parts.append(part)
        reply = make_reply(parts, self._candidate, self._counts)
        reply.ended = self._ended
        return reply

    def deliver(self, refused: Collection[int]) -> bytes:
        queue, self._queue = self._queue, []
        if not (self.round or refused):
            return b"".join(event.raw for event, _ in queue)
        keep, passed = CallFilter(refused, self._calls_passed), []
        for event, document in queue:
            if not document:
                passed.append(event.raw)
            elif (
                (parts := keep(parts_in(document)))
                or not parts_in(document)
                or candidate_of(document).get("finishReason")
            ):
                rebuilt = with_parts(document, parts or [{"text": ""}]) if parts_in(document) else document
                passed.append(event.with_data(with_output_added(rebuilt, self.earlier_output)))
        return b"".join(passed)

    def _withhold(self) -> bytes:
        parts = [
            part
            for _, document in self._queue
            for part in parts_in(document)
            if not call_in(part) and part != {"text": ""}
        ]
        return sse.encode(with_parts({}, parts)) if parts else b""

    def error_event(self, document: Json) -> bytes:
        # The SDK looks for this key at the very start, and needs a number in `code`.
        error = {"code": 500} | as_object(document.get("error"))
        return sse.encode({"error": error} | {key: value for key, value in document.items() if key != "error"})

    def remark(self, text: str) -> bytes:
        return b""

    def keep_alive(self) -> bytes:
        return b"\r\n"  # a comment crashes the SDK
