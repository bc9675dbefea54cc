"""A request's messages, read lazily: a step costs the same however long the history is."""

import re
from collections.abc import Iterator
from copy import copy
from functools import lru_cache
from itertools import takewhile
from typing import Self

from runbrake.core.faults import Cause, Fault
from runbrake.core.types import Call, digest
from runbrake.formats.base import Format
from runbrake.formats.body import Body
from runbrake.formats.content import text_of
from runbrake.formats.documents import Json, Raw, as_object, as_text, canonical, dumps, loads_object
from runbrake.formats.media import media_in
from runbrake.history.compat import smolagents

_RANDOM_RUN = re.compile(r"[0-9A-Za-z-]{20,}")
_CONTEXT = (
    "system",
    "instructions",
    "systemInstruction",
    "system_instruction",
    "prompt",
    "cachedContent",
    "cached_content",
)


class Conversation:
    def __init__(self, wire: Format, body: Body) -> None:
        self.wire = wire
        self.body = body
        self.raw: list[Raw] = wire.messages(body)
        self.parent = as_text(body.get(wire.parent_key))
        """The reply that it continues, if the provider keeps the history."""
        self._parsed: dict[int, Json] = {}
        self._calls: dict[int, list[Call]] = {}
        self.last_turn = next(self.turns_backwards(), None)

    def before(self, at: int) -> Self:
        """The request that a recorded turn answered."""
        earlier = object.__new__(type(self))
        vars(earlier).update(vars(self), raw=self.raw[:at])
        earlier.last_turn = next(earlier.turns_backwards(), None)
        return earlier

    def with_messages(self, changed: dict[int, Json]) -> Self:
        if not changed:
            return self
        other = copy(self)
        other.raw, other._parsed = list(self.raw), self._parsed | changed
        for at, message in changed.items():
            other.raw[at] = dumps(message)
        return other

    def __len__(self) -> int:
        return len(self.raw)

    def __getitem__(self, at: int) -> Json:
        if at not in self._parsed:
            message, key = loads_object(self.raw[at]), self.wire.history_key
            if message is None or not isinstance(message.get("role"), str):
                raise Fault(Cause.BAD_REQUEST, f"`{key}[{at}]` must be an object with a `role`")
            if not isinstance(message.get("content"), str | list | dict | None):
                raise Fault(Cause.BAD_REQUEST, f"`{key}[{at}].content` must be text or a list")
            self._parsed[at] = message
        return self._parsed[at]

    def role(self, at: int) -> str:
        return str(self[at]["role"])

    def text(self, at: int) -> str:
        return self.wire.text(self[at])

    def media(self, at: int) -> str:
        """A digest of a message's images and files, if it has any."""
        found = [canonical({k: v for k, v in part.items() if k != "cache_control"}) for _, part in media_in(self[at])]
        return digest(*found) if found else ""

    def turns(self) -> Iterator[int]:
        return (at for at in range(len(self)) if self.role(at) == "assistant")

    def turns_backwards(self) -> Iterator[int]:
        return (at for at in reversed(range(len(self))) if self.role(at) == "assistant")

    def _before(self, at: int) -> int | None:
        """System entries come and go, so they are passed over."""
        return next((each for each in reversed(range(at)) if self.role(each) not in ("system", "developer")), None)

    def prompt(self) -> int | None:
        """Where the first user message is."""
        at = next((at for at in range(len(self)) if self.role(at) == "user"), None)
        return None if at is None or self.parent or self.wire.results_in(self[at]) else at

    def ends_with_a_user(self) -> bool:
        last = self._before(len(self))
        return (
            last is not None
            and self.role(last) == "user"
            and bool(self.text(last) or not self.wire.results_in(self[last]))
        )

    def scratchpad(self) -> str | None:
        """The text of the last message, if it is a user's and holds no result: an agent may keep its run there."""
        last = len(self) - 1
        is_pad = last >= 0 and self.role(last) == "user" and not self.wire.results_in(self[last])
        return self.text(last) if is_pad else None

    def answers_to(self, turn: int) -> list[Json]:
        """The messages right after a turn that hold results. Turn -1 is the parent's."""
        return list(takewhile(self.wire.results_in, (self[at] for at in range(turn + 1, len(self)))))

    def results_of(self, turn: int) -> list[Json]:
        return [result for message in self.answers_to(turn) for result in self.wire.results_in(message)]

    def parent_results(self) -> dict[str, str]:
        return {self.wire.result_id(each): self.wire.text(each) for each in self.results_of(-1)} if self.parent else {}

    def earlier_result(self, call: Call) -> str | None:
        """What the latest call with the same tool and arguments returned."""
        fingerprint = call.fingerprint
        for turn in self.turns_backwards():
            results = self.results_of(turn)
            for each in self.wire.calls(self[turn]):
                if (result := take_result(self.wire, each, results)) and each.fingerprint == fingerprint:
                    return self.wire.text(result)
        return None

    def instructions(self) -> list[str]:
        """What the model reads beside the messages, or the names under which the provider stores it."""
        return [text_of({"content": each}) or canonical(each) for each in map(self.body.get, _CONTEXT) if each]

    def context(self) -> str:
        return digest(*self.instructions())

    def end_user(self) -> str:
        """Whom the request says that it is for."""
        named = (
            self.body.get("user"),
            self.body.get("safety_identifier"),
            as_object(self.body.get("metadata")).get("user_id"),
        )
        return canonical(named)

    def thread(self) -> str:
        """The id of a conversation that the provider keeps."""
        given = self.body.get("conversation") if self.wire.parent_key else None
        return as_text(given) or as_text(as_object(given).get("id"))

    def own_calls(self, turn: int) -> list[Call]:
        if turn not in self._calls:
            self._calls[turn] = self.wire.calls(self[turn])
        return self._calls[turn]

    def calls_at(self, turn: int) -> list[Call]:
        """A turn that only refers to stored items shows its calls' ids in their results."""
        return self.own_calls(turn) or [Call(self.wire.result_id(each), "", "") for each in self.results_of(turn)]

    def identity(self) -> str:
        """The same for a request that is sent again, streamed or not."""
        ends = [*self.raw[:2], *self.raw[-2:], *(self.body.fields.get(key, b"") for key in _CONTEXT)]
        return digest(f"{len(self)} {sum(map(len, self.raw))}", self.parent, *[memoryview(each) for each in ends])

    def message_digest(self, at: int) -> str:
        """It ignores what clients change between requests: cache marks, and text as a string or as parts."""
        wire = self.wire
        results = [part for each in wire.results_in(self[at]) for part in (wire.result_id(each), wire.text(each))]
        return digest(self.role(at), self.text(at), *results)

    def previous_digest(self, turn: int) -> str:
        before = self._before(turn)
        return "" if before is None else self.message_digest(before)

    def unique_name(self, calls: list[Call]) -> str:
        """What names a turn without the message before it, if its calls have ids that can be trusted to."""
        prompt = self.prompt()
        if prompt is None or not are_unique(calls):
            return ""
        return digest(self.message_digest(prompt), *(part for call in calls for part in (call.id, call.fingerprint)))

    def turn_digests(self, turn: int) -> set[str]:
        """A client makes up ids where the model gave none, so a turn has one digest with its ids and one without."""
        calls = self.calls_at(turn)
        if not calls:
            told = smolagents.calls(text := self.text(turn))
            by_id = {turn_digest(told, "")} if are_unique(told) else set()
            return by_id | {turn_digest([], each) for each in smolagents.texts(text)}
        return {turn_digest(calls, ""), _without_ids(calls)}


def take_result(wire: Format, call: Call, results: list[Json]) -> Json | None:
    """Removes and returns the call's result: by its id or, where either has none, the next one."""
    at = next((at for at, each in enumerate(results) if not call.id or wire.result_id(each) in (call.id, "")), None)
    return None if at is None else results.pop(at)


def is_unique(call: Call) -> bool:
    """Whether its id looks random, unlike `call_0` or `functions.getCustomerAccountDetails:0`."""
    return ":" not in call.id and _looks_random(
        call.id[:1024].replace(call.tool, " ") if len(call.tool) > 8 else call.id[:1024]
    )


@lru_cache(maxsize=1024)
def _looks_random(text: str) -> bool:
    return any(len(set(run)) > 8 and not re.fullmatch("[a-z-]+", run) for run in _RANDOM_RUN.findall(text))


def are_unique(calls: list[Call]) -> bool:
    return bool(calls) and all(is_unique(call) for call in calls)


def _without_ids(calls: list[Call]) -> str:
    return digest(*(part for call in calls for part in (call.name, call.arguments)))


def turn_digest(calls: list[Call], text: str) -> str:
    """Only what clients send back faithfully: some drop the text beside calls, trim it, or fill in arguments."""
    if not calls:
        return digest("".join(text.split()))
    if not all(call.id for call in calls):
        return _without_ids(calls)
    return digest(*(part for call in calls for part in (call.id, "" if is_unique(call) else call.fingerprint)))
