"""A request's messages, read lazily: a step costs the same however long the history is."""

from collections.abc import Iterator
from itertools import takewhile

from runbrake.core.faults import Cause, Fault
from runbrake.core.terms import Call, digest
from runbrake.wire.base import Body, Format, text_of
from runbrake.wire.documents import Json, Raw, loads_object, split_list

_TRUSTED_ID = 20
"""A call id of this length names its call. A shorter one, like `call_0`, may be used again."""


class Conversation:
    def __init__(self, wire: Format, body: Body) -> None:
        self.wire = wire
        self._body = body
        try:
            self.raw: list[Raw] = split_list(body.fields.get("messages", b"null"))
        except ValueError:
            self.raw = []
        if not self.raw:
            raise Fault(Cause.BAD_REQUEST, "`messages` must be a list of at least one message")
        if (odd := next((at for at, raw in enumerate(self.raw) if memoryview(raw)[0] != ord("{")), None)) is not None:
            raise Fault(Cause.BAD_REQUEST, f"`messages[{odd}]` must be an object with a `role`")
        self._parsed: dict[int, Json] = {}
        self.last_turn = next((at for at in reversed(range(len(self))) if self.role(at) == "assistant"), None)

    def __len__(self) -> int:
        return len(self.raw)

    def __getitem__(self, at: int) -> Json:
        if at not in self._parsed:
            message = loads_object(self.raw[at])
            if message is None or not isinstance(message.get("role"), str):
                raise Fault(Cause.BAD_REQUEST, f"`messages[{at}]` must be an object with a `role`")
            if not isinstance(message.get("content"), str | list | dict | None):
                raise Fault(Cause.BAD_REQUEST, f"`messages[{at}].content` must be text or a list")
            self._parsed[at] = message
        return self._parsed[at]

    def role(self, at: int) -> str:
        return str(self[at]["role"])

    def turns(self) -> Iterator[int]:
        return (at for at in range(len(self)) if self.role(at) == "assistant")

    def prompt(self) -> int | None:
        """Where the first user message is."""
        at = next((at for at in range(len(self)) if self.role(at) == "user"), None)
        return None if at is None or self.wire.results_in(self[at]) else at

    def answers_to(self, turn: int) -> list[Json]:
        """The messages right after a turn that hold results."""
        return list(takewhile(self.wire.results_in, (self[at] for at in range(turn + 1, len(self)))))

    def results_of(self, turn: int) -> list[Json]:
        return [result for message in self.answers_to(turn) for result in self.wire.results_in(message)]

    def answered_calls(self) -> list[Call]:
        """The calls of the last turn, if results follow it."""
        if self.last_turn is None or not self.answers_to(self.last_turn):
            return []
        return self.wire.calls(self[self.last_turn])

    def earlier_result(self, call: Call) -> str | None:
        """What the latest call with the same tool and arguments returned."""
        fingerprint = call.fingerprint
        for turn in (at for at in reversed(range(len(self))) if self.role(at) == "assistant"):
            for same in (each for each in self.wire.calls(self[turn]) if each.fingerprint == fingerprint):
                for result in self.results_of(turn):
                    if not same.id or self.wire.result_id(result) == same.id:
                        return text_of(result)
        return None

    def identity(self) -> str:
        """The same for a request that is sent again, streamed or not."""
        ends = [*self.raw[:2], *self.raw[-2:], self._body.fields.get("system", b"")]
        return digest(f"{len(self)} {sum(map(len, self.raw))}", *map(bytes, ends))

    def message_digest(self, at: int) -> str:
        """It ignores what clients change between requests: cache marks, and text as a string or as parts."""
        message = self[at]
        results = [
            part for each in self.wire.results_in(message) for part in (self.wire.result_id(each), text_of(each))
        ]
        return digest(self.role(at), text_of(message), *results)

    def previous_digest(self, turn: int) -> str:
        """Of the message before a turn. System entries come and go, so they are passed over."""
        before = (at for at in reversed(range(turn)) if self.role(at) not in ("system", "developer"))
        return next(map(self.message_digest, before), "")

    def unique_name(self, calls: list[Call]) -> str:
        """What names a turn without the message before it, if its calls have ids that can be trusted to."""
        prompt = self.prompt()
        if prompt is None or not calls or any(len(call.id) < _TRUSTED_ID for call in calls):
            return ""
        return digest(self.message_digest(prompt), *(part for call in calls for part in (call.id, call.fingerprint)))

    def turn_digests(self, turn: int) -> set[str]:
        """A client makes up ids where the model gave none, so a turn has one digest with its ids and one without."""
        calls = self.wire.calls(self[turn])
        bare = [Call("", call.name, call.arguments) for call in calls]
        return {turn_digest(each, text_of(self[turn])) for each in (calls, bare)}


def turn_digest(calls: list[Call], text: str) -> str:
    """Only what clients send back faithfully: some drop the text beside calls, trim it, or fill in arguments."""
    if not calls:
        return digest("".join(text.split()))
    if not all(call.id for call in calls):
        return digest(*(part for call in calls for part in (call.name, call.arguments)))
    return digest(
        *(part for call in calls for part in (call.id, "" if len(call.id) >= _TRUSTED_ID else call.fingerprint))
    )
