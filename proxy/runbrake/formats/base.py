"""The interface of a model format. Everything else about a model call is written once, against `Format`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import count
from typing import ClassVar, NamedTuple

from msgspec import Struct

from runbrake.core.faults import Cause, Fault
from runbrake.core.types import Call, Unpriced, Usage
from runbrake.formats import strict
from runbrake.formats.body import Body
from runbrake.formats.content import in_place_of_text, text_of
from runbrake.formats.documents import Json, Raw, as_object, as_text, first_byte, join_list
from runbrake.formats.endpoints import Endpoint
from runbrake.formats.framing import sse
from runbrake.formats.reply import Reply
from runbrake.formats.splicer import Splicer, StreamRules

LEAST_OUTPUT = 16
"""The Responses API refuses a lower cap, and no reply would fit in one."""


class CostParams(Struct, frozen=True):
    """The parts of a request that bear on the most that it can cost."""

    cap: int | None = None
    """The request's own cap on output tokens, if it has one."""
    least_output: int = LEAST_OUTPUT
    """A cap below this is of no use."""
    choices: int = 1
    """How many replies the model writes, each up to the cap."""
    tier: Mapping[str, str] = {}
    """The fields that choose among a model's prices, such as `service_tier`."""
    cache_seconds: int = 0
    """The lifetime of the longest-lived cache that the input may be written to."""
    searches: int = 0
    """Hosted searches that the reply will not report."""
    overhead: int = 0
    """Input tokens that the provider adds."""
    unseen_input: bool = False
    """The provider adds input of any size, which it has stored."""
    is_step: bool = True
    """The call counts against `steps`."""
    can_cap: bool = True
    """The request takes a cap on its output."""
    fallbacks: tuple[str, ...] = ()
    """The models that the request names to answer in place of its own."""
    image_model: str = ""
    """The model that the request names for the provider's tool that makes images."""
    unpriced: tuple[Unpriced, ...] = ()
    """Work that the request asks for and that is billed, which its reply may not show."""


class Problem(NamedTuple):
    """An error of runbrake's own, in no format yet."""

    message: str
    code: str
    status: int | None
    """The HTTP status. A stop or a policy's refusal has none, and takes a `stop_status`."""
    details: dict[str, object]

    @property
    def is_server_error(self) -> bool:
        return self.status is not None and self.status >= 500


class Format(ABC):
    """One model API.

    A message, a call and a result are each a JSON object in the format's own form, and a turn is a message from the
    model. A method that edits a request returns the top-level fields to change, for `Body.changed`.
    """

    endpoints: ClassVar[tuple[Endpoint, ...]]
    """The routes that this format reads."""
    resource: ClassVar[str] = ""
    """Other routes that have this in their path belong to the same API, so their errors take this format."""
    upstream_kind: ClassVar[str] = ""
    """The kind of upstream whose format this is when the path does not say."""
    question_path: ClassVar[str] = ""
    """Where a `question` goes at an upstream of that kind. `MODEL` stands for the model's name."""
    question_headers: ClassVar[Mapping[str, str]] = {}
    stop_status: ClassVar[int]
    """The HTTP status of a stop. It is one that the format's clients do not retry. A policy may set another."""
    stream_type: ClassVar[str] = sse.CONTENT_TYPE
    """The content type of a stream. The format's splicer reads and writes that framing."""
    stream_alt: ClassVar[str] = ""
    """The value of `alt` without which a route that streams would use another framing."""
    history_key: ClassVar[str] = "messages"
    system_precedes_turns: ClassVar[bool] = False
    """A system message in the history must come last, or just before a turn."""
    needs_cache_marks: ClassVar[bool] = False
    """The provider caches only what a request marks."""
    call_id_key: ClassVar[str] = "id"
    """The field that has a call's id. It is empty if a call needs no id."""

    # Requests

    def messages(self, body: Body) -> list[Raw]:
        """Split the history into messages, each still encoded. A turn has the role `assistant`."""
        try:
            messages = body.items_of(self.history_key)
        except ValueError:
            messages = []
        if not messages:
            raise Fault(Cause.BAD_REQUEST, f"`{self.history_key}` must be a list of at least one message")
        # A history may have thousands of messages, so the odd one is looked for only once it is known to be there.
        is_checked = body.memo_of(self.history_key) is not None
        if not is_checked and {memoryview(raw)[0] for raw in messages} != {ord("{")}:
            odd = next(at for at, raw in enumerate(messages) if first_byte(raw) != ord("{"))
            raise Fault(Cause.BAD_REQUEST, f"`{self.history_key}[{odd}]` must be an object with a `role`")
        return messages

    def join(self, messages: list[Raw]) -> bytes:
        """Encode messages as the value of `history_key`. This is the reverse of `messages`."""
        return join_list(messages)

    def parent(self, body: Body) -> str:
        """Return the id of the reply that the request continues, if the provider keeps the history."""
        return ""

    def with_parent(self, reply_id: str) -> dict[str, Raw]:
        """Return the fields to change, so that a request which has a `parent` continues this reply instead."""
        return {}

    def thread(self, body: Body) -> str:
        """Return the id of the conversation, if the provider keeps it under one."""
        return ""

    def going_on(self, body: Body, reply_links: dict[str, str], answers: list[Json]) -> dict[str, Raw]:
        """Return the fields to change in a re-ask, given a withheld reply's links and what follows its turn."""
        return {}

    def afresh(self, body: Body) -> dict[str, Raw]:
        """Return the fields to change in a re-ask, so that it has no token which is good only for the first request."""
        return {}

    def mended(self, body: Body, messages: list[Raw]) -> list[Raw]:
        """Return a history that runbrake has edited, with whatever else the provider needs changed to accept it."""
        return messages

    def standing_edits(self, body: Body) -> dict[str, Raw]:
        """Return the fields to change in every request."""
        return {}

    @abstractmethod
    def cost_params(self, body: Body) -> CostParams:
        """Read what bears on the request's cost."""

    def with_headers(self, cost_params: CostParams, headers: Mapping[str, str]) -> CostParams:
        """Add what the request's headers say of its cost."""
        return cost_params

    @abstractmethod
    def capped(self, body: Body, cap: int, preferred_key: str) -> dict[str, Raw]:
        """Return the fields to change, so that the model writes at most `cap` tokens.

        `preferred_key` is the field to add, in a format that has several and a request that uses none.
        """

    def count_request(self, body: Body, changes: dict[str, Raw], path: str) -> tuple[str, bytes] | None:
        """Return the path and the body that ask the provider to count the input, or None if it cannot."""
        return None

    def counted_in(self, data: bytes) -> bytes | None:
        """Return the request inside the body of an agent's own count of tokens, or None if it is in another format."""
        return data

    def as_a_count(self, counted: bytes) -> bytes:
        """Wrap a request for the route that counts tokens. This is the reverse of `counted_in`."""
        return counted

    def unmeterable(self, body: Body) -> str | None:
        """Describe the request if its reply, and so its usage, would never come through runbrake."""
        return None

    def unenforceable(self, body: Body) -> str | None:
        """Name anything in the request that would let a tool call pass unjudged, and say what to send instead."""
        return None

    @abstractmethod
    def offered(self, body: Body) -> set[str] | None:
        """Return the names of the tools that the model may call, or None if the request does not show them all."""

    def adds_tools(self, body: Body) -> bool:
        """Say whether the history puts tools on offer, which a later request may leave to the provider to remember."""
        return False

    def forces_a_call(self, body: Body) -> bool:
        """Say whether the model must call a tool."""
        choice = body.get("tool_choice")
        kind = as_object(choice).get("type", choice)
        return kind in ("required", "any", "function", "tool")

    def without_tools(self, body: Body) -> dict[str, Raw]:
        """Return the fields to change, so that the model calls no tool. `tools` is signed and cached, so it stays."""
        if not body.get("tools"):
            return {}
        return {"tool_choice": b'"none"'}

    @abstractmethod
    def question(self, model: str, instructions: str, text: str) -> Json:
        """Build a request of runbrake's own, such as a critic's."""

    def as_history(self, body: Body, turn: Json) -> Json:
        """Return a reply's turn in a form that can be sent back with this request."""
        return turn

    # Replies

    def checked_reply(self, data: bytes) -> tuple[bytes, Json]:
        """Return a whole reply as it may be passed on, and its document, when a limit depends on its calls.

        Raise a Fault if a client could find a call in it that `read_reply` would not.
        """
        data, document = strict.read_body(data)
        # An error document is passed on as it is, so nothing would judge a call in it.
        if self.checked_calls(document) and document.get("error"):
            raise strict.stray_call()
        return data, document

    @abstractmethod
    def checked_calls(self, document: Json) -> list[Json]:
        """Return the calls that `read_reply` finds in a whole reply. Raise a Fault if a client could find others."""

    @abstractmethod
    def read_reply(self, document: Json) -> Reply | None:
        """Read a whole reply. Return None if the document is something else, such as an error."""

    def read_reply_to(self, body: Body, document: Json) -> Reply | None:
        """Read the whole reply to this request, which may say whether the provider keeps it."""
        return self.read_reply(document)

    def usage_in_headers(self, headers: Mapping[str, str]) -> Usage | None:
        """Return the usage of a whole reply whose body has none, if its headers say."""
        return None

    @abstractmethod
    def rebuild_reply(self, document: Json, refused: Collection[int], earlier: Sequence[Reply]) -> Json:
        """Return the document without the refused calls, and standing also for the earlier, withheld replies.

        Their thinking goes along, so that a later request shows whether the agent keeps this turn's thinking.
        """

    @abstractmethod
    def splicer(self, body: Body, rules: StreamRules) -> Splicer:
        """Return a reader for the streams that answer this request."""

    @abstractmethod
    def error(self, problem: Problem, status: int) -> Json:
        """Build the error document that this format's clients expect with this HTTP status."""

    def error_headers(self, document: Json) -> dict[str, str]:
        """Return the headers that must go with a document from `error`."""
        return {}

    def upstream_error(self, status: int, headers: Mapping[str, str], body: Json) -> Json | None:
        """Return an upstream's response as a document for `Splicer.error_event`, or None if it is no such error."""
        return body if body.get("error") else None

    # Text

    def text(self, holder: Json) -> str:
        """Return the text of a message or a result."""
        return text_of(holder)

    def user_message(self, text: str) -> Json:
        return {"role": "user", "content": text}

    @abstractmethod
    def with_text(self, holder: Json, text: str) -> Json:
        """Return a message or a result with text added at its end."""

    def with_other_text(self, holder: Json, text: str) -> Json:
        """Return a message or a result with this in place of its text."""
        return holder | {"content": in_place_of_text(holder.get("content"), text)}

    # Turns

    def is_blank(self, turn: Json) -> bool:
        """Say whether a turn is empty. A reply may be, where a turn in a request may not."""
        return turn.get("content") == []

    def has_output(self, turn: Json) -> bool:
        """Say whether the model wrote anything at all."""
        return bool(self.text(turn) or self.calls_in(turn) or self.has_thinking(turn))

    @abstractmethod
    def has_thinking(self, turn: Json) -> bool: ...

    @abstractmethod
    def without_thinking(self, turn: Json) -> Json: ...

    def without_thinking_as(self, agents_turn: Json, turn: Json) -> Json:
        """Return a turn without its thinking, left out in the way that the agent has left out its own."""
        return self.without_thinking(turn)

    def awaits_the_client(self, turn: Json) -> bool:
        """Say whether a turn has something other than a call which only the agent can answer."""
        return False

    def item_ids(self, message: Json) -> list[str]:
        """Return the ids that the provider may have given to the items of a message, if it names those."""
        return []

    def keep_cache_mark(self, visible: Json, restored: Json) -> Json:
        """Move a prompt-cache mark from the turn that the agent sent to the one that replaces it."""
        return restored

    # Calls

    @abstractmethod
    def calls_in(self, turn: Json) -> list[Json]:
        """Return the calls that the agent is to run. Those of hosted tools are left out."""

    @abstractmethod
    def read_call(self, call: Json) -> Call:
        """Turn a call into the core's neutral type."""

    def calls(self, turn: Json) -> list[Call]:
        return [self.read_call(call) for call in self.calls_in(turn)]

    @abstractmethod
    def with_calls(self, turn: Json, calls: list[Json]) -> Json:
        """Return the turn with each of its calls replaced, in order."""

    def as_refused(self, call: Json, suffix: str) -> Json:
        """Return a refused call as a request may hold it. One with no id gets one, since its result must name it."""
        key = self.call_id_key
        if not key or as_text(call.get(key)):
            return call
        return call | {key: f"runbrake_{suffix}"}

    @staticmethod
    def without_calls(parts: list[Json], is_call: Callable[[Json], bool], refused: Collection[int]) -> list[Json]:
        """Drop the refused calls from a list of parts. `refused` has positions among the calls, not the parts."""
        positions = count()
        return [part for part in parts if not is_call(part) or next(positions) not in refused]

    # Results

    @abstractmethod
    def results_in(self, message: Json) -> list[Json]: ...

    @abstractmethod
    def result_id(self, result: Json) -> str:
        """Return the id of the call that a result answers."""

    def is_error(self, result: Json) -> bool:
        """Say whether a typed field marks the result as a failure. Its text is not looked at."""
        return result.get("is_error") is True

    def denies_error(self, result: Json) -> bool:
        """Say whether a typed field marks the result as no failure. A result with no such field says neither."""
        return result.get("is_error") is False

    @abstractmethod
    def observation(self, call: Json, text: str) -> Json:
        """Build the result of a refused call."""

    @abstractmethod
    def with_results(self, messages: list[Json], results: list[Json]) -> list[Json]:
        """Return the messages that follow a turn, with `results` in place of their own."""
