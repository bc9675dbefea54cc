"""What a model format must do. All else about a model call is written once, against `Format`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import count
from typing import ClassVar, NamedTuple

from runbrake.core.faults import Cause, Fault
from runbrake.core.types import Call
from runbrake.formats import strict
from runbrake.formats.body import Body
from runbrake.formats.content import in_place_of_text, text_of
from runbrake.formats.documents import Json, Raw, as_text, join_list, split_list
from runbrake.formats.reply import Reply
from runbrake.formats.splicer import Splicer, StreamRules


class CostParams(NamedTuple):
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


class Problem(NamedTuple):
    """An error of runbrake's own, in no format yet."""

    message: str
    code: str
    status: int | None
    """None for a stop or a policy's refusal."""
    details: dict[str, object]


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
    def cost_params(self, body: Body) -> CostParams: ...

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

    def checked_reply(self, data: bytes) -> bytes:
        """Return the body of a whole reply as it may be judged and passed on, when a limit depends on its calls.

        Raise a Fault if a client could find a call in it that `read_reply` would not.
        """
        data, document = strict.read_body(data)
        # An error document is passed on as it is, so nothing would judge a call in it.
        if self.checked_calls(document) and document.get("error"):
            raise strict.stray_call()
        return data

    @abstractmethod
    def checked_calls(self, document: Json) -> list[Json]:
        """Return the calls that `read_reply` finds in a whole reply. Raise a Fault if a client could find others."""

    @abstractmethod
    def read_reply(self, document: Json) -> Reply | None:
        """None if the document is no reply."""

    @abstractmethod
    def rebuild_reply(self, document: Json, refused: Collection[int], earlier: Sequence[Reply]) -> Json:
        """The document without the refused calls, and standing also for the earlier, withheld replies.

        Their thinking goes along, so that a later request shows whether the agent keeps this turn's thinking.
        """

    @abstractmethod
    def splicer(self, body: Body, rules: StreamRules) -> Splicer: ...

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
