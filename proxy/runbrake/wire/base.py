"""What a model format must do. All else about a model call is written once, against these classes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import ClassVar, NamedTuple

from runbrake.core.faults import Cause, Fault
from runbrake.core.terms import Call, Usage, digest
from runbrake.wire import sse
from runbrake.wire.documents import (
    Json,
    Raw,
    as_count,
    as_object,
    as_objects,
    as_text,
    canonical,
    join_list,
    join_object,
    loads,
    repeated_key,
    split_list,
    split_object,
)

MAX_CAP = 10**9
Holds = Callable[[str], bool]
"""Whether a call with this name must be held until it is judged."""


@dataclass
class Reply:
    """What one model call returned."""

    turn: Json
    """The assistant message, in the form that a request takes."""
    usage: Usage | None
    """None if the upstream reported none."""
    final: bool = False
    """It is an answer: the model ended its turn with no call."""
    ended: bool = True
    """False if the stream broke off, so that its usage is at best partial."""
    cut: bool = False
    """It reached the cap on its output."""
    tier: Mapping[str, str] = field(default_factory=dict)
    side_calls: Sequence[tuple[str, Usage]] = ()
    """Work that `usage` leaves out, such as a compaction, each with its model if that is another."""
    id: str = ""
    """Its id, if the provider keeps the history and a later request can continue from it."""


def earlier_output(replies: Sequence[Reply]) -> int:
    return sum(reply.usage.output for reply in replies if reply.usage)


def with_more_output(document: Json, key: str, counts: tuple[str, ...], tokens: int) -> Json:
    """Clients size their context by the input, so they are told the last call's, and the output of all."""
    usage = as_object(document.get(key))
    sums = {name: as_count(usage[name]) + tokens for name in counts if name in usage}
    return document | {key: usage | sums} if sums else document


class Terms(NamedTuple):
    """What in a request bears on the most that it can cost."""

    cap: int | None = None
    least_output: int = 16
    """A cap below this is of no use."""
    choices: int = 1
    tier: Mapping[str, str] = {}
    cache_seconds: int = 0
    """The longest-lived cache that its input may be written to."""
    searches: int = 0
    """Hosted searches that the reply will not report."""
    overhead: int = 0
    """Input tokens that the provider adds."""
    unseen_input: bool = False
    """The provider adds input of any size, which it has stored."""
    is_step: bool = True
    can_cap: bool = True


def tier_in(get: Callable[[str], object]) -> dict[str, str]:
    return {key: value for key in ("service_tier", "speed") if (value := as_text(get(key)))}


class Problem(NamedTuple):
    """An error of runbrake's own, in no format yet."""

    message: str
    code: str
    status: int | None
    """None for a stop or a policy's refusal."""
    details: dict[str, object]


_READ = {
    *("model", "stream", "stream_options", "messages", "input", "contents", "tools", "functions", "n"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "background", "conversation", "service_tier"),
}
_GEMINI_CONFIG = {"generationConfig", "generation_config"}


def _check_spelling(fields: Collection[str]) -> None:
    """Some servers read a key in any letter case, and would act on one that we had not seen."""
    for key in fields:
        if key not in _READ and key.casefold() in _READ:
            raise Fault(Cause.BAD_REQUEST, f"the key {key[:40]!a} must be in lower case")
    if _GEMINI_CONFIG.issubset(fields):
        raise Fault(Cause.BAD_REQUEST, "the body has both `generationConfig` and `generation_config`")


class Body:
    """A metered request, parsed no further than needed."""

    def __init__(self, data: bytes, default_model: str = "", stream: bool = False, overrides: bool = False) -> None:
        """The path may name the model, even over the body, and ask for a stream."""
        self.data = data
        try:
            self.fields = split_object(data)
            repeated = repeated_key(data, self.fields)
        except (ValueError, RecursionError) as error:
            raise Fault(Cause.BAD_REQUEST, f"the body is not a JSON object: {error}") from None
        if repeated is not None:
            raise Fault(Cause.BAD_REQUEST, f"the body has the key {repeated[:40]!a} twice")
        _check_spelling(self.fields)
        self.model = (("" if overrides else as_text(self.get("model"))) or default_model).removeprefix("models/")
        if not self.model:
            raise Fault(Cause.BAD_REQUEST, "`model` must be a model's name")
        if not isinstance(self.get("stream"), bool | None):
            raise Fault(Cause.BAD_REQUEST, "`stream` must be true or false")
        self.stream = stream or bool(self.get("stream"))
        if bytes(memoryview(self.fields.get("tools", b"null"))[:1]) not in (b"[", b"n"):
            raise Fault(Cause.BAD_REQUEST, "`tools` must be a list")

    def get(self, key: str) -> object:
        try:
            return loads(self.fields[key]) if key in self.fields else None
        except ValueError as error:
            raise Fault(Cause.BAD_REQUEST, f"`{key}` is not valid JSON: {error}") from None

    def cap(self, key: str) -> int | None:
        return read_cap(key, self.get(key))

    def only(self, keys: Collection[str], changes: dict[str, Raw]) -> bytes:
        return join_object({key: value for key, value in (self.fields | changes).items() if key in keys})

    def changed(self, changes: dict[str, Raw]) -> bytes:
        """With no changes, the very bytes that came."""
        return join_object(self.fields | changes) if changes else self.data


def read_cap(key: str, value: object) -> int | None:
    """Some servers take a negative cap for none."""
    if isinstance(value, bool) or not isinstance(value, int | float | None) or (value or 0) % 1:
        raise Fault(Cause.BAD_REQUEST, f"`{key}` must be a whole number")
    return None if value is None or value < 0 else int(min(value, MAX_CAP))


def with_details_inside(document: Json) -> Json:
    """Of an error event, the openai SDK keeps only `error`."""
    if "runbrake" not in document:
        return document
    return document | {"error": document["error"] | {"runbrake": document["runbrake"]}}


class Splicer(ABC):
    """Turns one or more upstream streams into the one stream that the client sees.

    Each upstream stream is a round. `feed` returns what may pass at once, and keeps back the rest: everything from a
    held call onwards, and always the closing events. The round then ends with `deliver` or `withhold`.
    """

    def __init__(self, holds: Holds) -> None:
        self.holds = holds
        self.holds_all = False
        """Nothing passes before `deliver`, and nothing of a round that is withheld."""
        self.earlier_output = 0
        self.round = 0
        self.upstream_error = False
        """The upstream sent its own error event, which has been passed on."""

    @property
    @abstractmethod
    def holding(self) -> bool: ...

    @property
    def is_named(self) -> bool:
        """Whether the client has been told a reply's id, which it will then go on from."""
        return True

    @abstractmethod
    def feed(self, event: sse.Event) -> bytes: ...

    @abstractmethod
    def reply(self) -> Reply:
        """The round so far."""

    @abstractmethod
    def deliver(self, refused: Collection[int]) -> bytes:
        """All that was kept back, less the refused calls."""

    def withhold(self, output: int) -> bytes:
        """What was kept back, less every call and the closing events. Starts the next round."""
        passed = b"" if self.holds_all else self._withhold()
        self.earlier_output += output
        self.round += 1
        self._start_round()
        return passed

    @abstractmethod
    def _withhold(self) -> bytes: ...

    @abstractmethod
    def _start_round(self) -> None: ...

    def keep_alive(self) -> bytes:
        return b": keep-alive\n\n"

    def remark(self, text: str) -> bytes:
        """In place of a header, once the stream has begun."""
        return b": %s\n\n" % text.encode()

    def error_event(self, document: Json) -> bytes:
        return sse.encode(with_details_inside(document))


class Format(ABC):
    stop_status: ClassVar[int]
    history_key: ClassVar[str] = "messages"
    parent_key: ClassVar[str] = ""
    """The field that names the reply which a request continues, if the provider can keep the history."""
    call_id_key: ClassVar[str] = "id"
    """Empty if a call needs no id."""

    # Requests and replies

    def messages(self, body: Body) -> list[Raw]:
        """The history, a message each. A turn has the role `assistant`."""
        try:
            messages = split_list(body.fields.get(self.history_key, b"null"))
        except ValueError:
            messages = []
        if not messages:
            raise Fault(Cause.BAD_REQUEST, f"`{self.history_key}` must be a list of at least one message")
        if {memoryview(raw)[0] for raw in messages} != {ord("{")}:
            odd = next(at for at, raw in enumerate(messages) if memoryview(raw)[0] != ord("{"))
            raise Fault(Cause.BAD_REQUEST, f"`{self.history_key}[{odd}]` must be an object with a `role`")
        return messages

    def join(self, messages: list[Raw]) -> bytes:
        return join_list(messages)

    def standing_edits(self, body: Body) -> dict[str, Raw]:
        """Fields to change in every request."""
        return {}

    @abstractmethod
    def terms(self, body: Body) -> Terms: ...

    @abstractmethod
    def capped(self, body: Body, cap: int, preferred_key: str) -> dict[str, Raw]:
        """Fields to change, so that the model writes at most `cap` tokens."""

    def count_request(self, body: Body, changes: dict[str, Raw], path: str) -> tuple[str, bytes] | None:
        """The path and the body for the provider's token count, if it has one."""
        return None

    def unenforceable(self, body: Body) -> str | None:
        """What in this request would let a tool call pass unjudged."""
        return None

    @abstractmethod
    def offered(self, body: Body) -> set[str] | None:
        """The names of the tools that the model may call. None if the provider knows more than the request shows."""

    def without_tools(self, body: Body) -> dict[str, Raw]:
        """Fields to change, so that the model calls no tool. `tools` itself is signed and cached, so it stays."""
        return {"tool_choice": b'"none"'} if body.get("tools") else {}

    @abstractmethod
    def question(self, model: str, instructions: str, text: str) -> Json:
        """A request of runbrake's own."""

    def as_history(self, body: Body, turn: Json) -> Json:
        """A reply's turn, as it can be sent back with this request."""
        return turn

    @abstractmethod
    def read_reply(self, document: Json) -> Reply | None:
        """None if the document is no reply."""

    @abstractmethod
    def rebuild_reply(self, document: Json, refused: Collection[int], earlier: Sequence[Reply]) -> Json:
        """The document without the refused calls, and standing also for the earlier, withheld replies.

        Their thinking goes along, so that a later request shows whether the agent keeps this turn's thinking.
        """

    @abstractmethod
    def splicer(self, body: Body, holds: Holds) -> Splicer: ...

    @abstractmethod
    def error(self, problem: Problem) -> Json: ...

    # Messages. A call and a result are each an object in the format's own form.

    def text(self, holder: Json) -> str:
        """The text of a message or a result."""
        return text_of(holder)

    def user_message(self, text: str) -> Json:
        return {"role": "user", "content": text}

    def is_blank(self, turn: Json) -> bool:
        """A reply may be empty where a turn in a request may not."""
        return turn.get("content") == []

    def with_id(self, call: Json, suffix: str) -> Json:
        """A result needs an id to answer."""
        key = self.call_id_key
        return call if not key or as_text(call.get(key)) else call | {key: f"runbrake_{suffix}"}

    @staticmethod
    def without_calls(parts: list[Json], is_call: Callable[[Json], bool], refused: Collection[int]) -> list[Json]:
        places = count()
        return [part for part in parts if not is_call(part) or next(places) not in refused]

    @abstractmethod
    def calls_in(self, turn: Json) -> list[Json]: ...

    @abstractmethod
    def read_call(self, call: Json) -> Call: ...

    @abstractmethod
    def with_calls(self, turn: Json, calls: list[Json]) -> Json:
        """The turn with each of its calls replaced, in order."""

    @abstractmethod
    def results_in(self, message: Json) -> list[Json]: ...

    @abstractmethod
    def result_id(self, result: Json) -> str: ...

    @abstractmethod
    def observation(self, call: Json, text: str) -> Json:
        """The result of a refused call."""

    @abstractmethod
    def with_results(self, messages: list[Json], results: list[Json]) -> list[Json]:
        """The messages that follow a turn, with `results` in place of their own."""

    @abstractmethod
    def with_text(self, holder: Json, text: str) -> Json:
        """A message or a result with text added at its end."""

    def with_other_text(self, holder: Json, text: str) -> Json:
        """A message or a result with this in place of its text."""
        return holder | {"content": in_place_of_text(holder.get("content"), text)}

    def is_error(self, result: Json) -> bool:
        """By a typed field alone."""
        return result.get("is_error") is True

    @abstractmethod
    def has_thinking(self, turn: Json) -> bool: ...

    @abstractmethod
    def without_thinking(self, turn: Json) -> Json: ...

    def keep_cache_mark(self, visible: Json, restored: Json) -> Json:
        """Moves a prompt-cache mark from the turn that the agent sent to the one that replaces it."""
        return restored

    def has_output(self, turn: Json) -> bool:
        return bool(self.text(turn) or self.calls_in(turn) or self.has_thinking(turn))

    def calls(self, turn: Json) -> list[Call]:
        return [self.read_call(call) for call in self.calls_in(turn)]


def text_of(holder: Json) -> str:
    """The text of a message or a result, whether its content is a string or a list of parts."""
    content = holder.get("content")
    return as_text(content) or "".join(as_text(part.get("text")) for part in as_objects(content))


def opaque_in(result: Json) -> str:
    """A digest of the content that is not plain text, if there is any."""
    content = result.get("content")
    parts = [content] if isinstance(content, dict) else [part for part in as_objects(content) if "text" not in part]
    return digest(*map(canonical, parts)) if parts else ""


def in_place_of_text(content: object, text: str) -> str | list[Json]:
    """The last text part takes it all, since that is the one with any cache mark. Other parts stay."""
    parts = as_objects(content)
    if not (texts := [part for part in parts if "text" in part]):
        return text
    return [
        part | {"text": text} if part is texts[-1] else part
        for part in parts
        if "text" not in part or part is texts[-1]
    ]


def parts_of(holder: Json) -> list[Json]:
    content = holder.get("content")
    return [{"type": "text", "text": content}] if content and isinstance(content, str) else as_objects(content)
