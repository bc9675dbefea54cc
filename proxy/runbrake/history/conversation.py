"""A request's messages. Each is parsed only when it is needed, so a step costs the same however long the history is."""

import re
from collections import deque
from collections.abc import Iterator
from copy import copy
from functools import lru_cache
from itertools import chain, islice, takewhile
from typing import Self

from runbrake.core.events import Cleaning
from runbrake.core.faults import Cause, Fault
from runbrake.core.types import Call, digest
from runbrake.formats import bulk
from runbrake.formats.base import Format
from runbrake.formats.body import Body
from runbrake.formats.content import text_of
from runbrake.formats.documents import Json, Raw, as_object, canonical, loads_object
from runbrake.formats.media import media_in
from runbrake.formats.memos import MEMOS
from runbrake.history.cleaning import cleaned
from runbrake.history.findings import Findings

PARENT_TURN = -1
"""The position of the turn that a chained request answers. The provider keeps it, so it precedes the first message."""
MAX_FOREIGN_TURNS = 8
"""A request may end with so many turns that the framework wrote itself."""

INSTRUCTION_FIELDS = (
    "system",
    "instructions",
    "systemInstruction",
    "system_instruction",
    "prompt",
    "cachedContent",
    "cached_content",
)
_RANDOM_RUN = re.compile(r"[0-9A-Za-z-]{20,}")
_WORDS = re.compile("[a-z-]+")
_CONTENT = (str, list, dict, type(None))
_NESTED = {dict, list}
_MAX_ID_READ = 1024


class Conversation:
    """The history of one request, in any format. `conversation[at]` is the message at that position."""

    def __init__(self, wire: Format, body: Body) -> None:
        self.wire = wire
        self.body = body
        self.raw: list[Raw] = wire.messages(body)
        self.parent = wire.parent(body)
        """The id of the reply that a chained request continues. It is empty for any other request."""
        self._parsed: dict[int, Json] = {}
        self._calls: dict[int, list[Call]] = {}
        self._results: dict[int, list[Json]] = {}
        self._results_by_call: dict[int, dict[str, Json]] = {}
        self._cleaned: dict[tuple[str, Cleaning], str] = {}
        self.findings = Findings(wire, self.raw)
        self._memo = body.memo_of(wire.history_key)
        if self._memo:
            if isinstance(self._memo.findings, Findings):
                self.findings.take_over(self._memo.findings)
            self._memo.findings = self.findings
            self.count_findings()
        self.last_turn = next(self.turns_backwards(), None)

    def count_findings(self) -> None:
        """Count what the findings keep alive against the bound on memos."""
        memo = self._memo
        if not memo:
            return
        size = self.findings.size
        is_wrapped = bool(self.raw) and self.raw[0] is not memo.entries[0]
        if is_wrapped:
            # Its rewrites may keep an equal copy of each message, from an earlier request.
            size += 2 * sum(map(len, self.raw))
        MEMOS.resize(memo, size)

    def before(self, at: int) -> Self:
        """Return the messages before `at`. In a recording, they are the request that the turn at `at` answered."""
        # This shares what is already parsed, as `copy` would, but it runs for each turn of a replay and is quicker.
        earlier = object.__new__(type(self))
        vars(earlier).update(vars(self), raw=self.raw[:at], _results_by_call={})
        earlier.last_turn = next(earlier.turns_backwards(), None)
        return earlier

    def with_messages(self, changed: dict[int, Raw]) -> Self:
        """Return a copy with other messages at these positions, or this very object if there are none."""
        if not changed:
            return self
        other = copy(self)
        other.raw = list(self.raw)
        for at, message in changed.items():
            other.raw[at] = message
        other._parsed = {at: message for at, message in self._parsed.items() if at not in changed}
        other._results = {}
        other._results_by_call = {}
        other.findings = Findings(self.wire, other.raw)
        return other

    # Single messages

    def __len__(self) -> int:
        return len(self.raw)

    def __getitem__(self, at: int) -> Json:
        if at not in self._parsed:
            self._parsed[at] = self._parse(at)
        return self._parsed[at]

    def _parse(self, at: int) -> Json:
        key = self.wire.history_key
        if self.body.is_large:
            self.body.will_parse(f"`{key}[{at}]`", self.raw[at])
        message = loads_object(self.raw[at])
        if message is None or not isinstance(message.get("role"), str):
            raise Fault(Cause.BAD_REQUEST, f"`{key}[{at}]` must be an object with a `role`")
        if not isinstance(message.get("content"), _CONTENT):
            raise Fault(Cause.BAD_REQUEST, f"`{key}[{at}].content` must be text or a list")
        if self.body.is_large and message["role"] == "assistant":
            self._count_arguments(at, message)
        return message

    def _count_arguments(self, at: int, turn: Json) -> None:
        """Arguments are parsed or copied once more for their normal form, even those that come as text."""
        most = len(self.wire.calls_in(turn)) * bulk.MAX_VALUES
        if most:
            values = min(most, bulk.count_marks(bytes(self.raw[at])))
            self.body.count(f"the arguments in `{self.wire.history_key}[{at}]`", values)

    def role(self, at: int) -> str:
        role: str = self[at]["role"]
        return role

    def is_turn(self, at: int) -> bool:
        known = self.findings.is_turn
        if at not in known:
            known[at] = self[at]["role"] == "assistant"
        return known[at]

    def text(self, at: int) -> str:
        return self.wire.text(self[at])

    def results_in(self, at: int) -> list[Json]:
        if at not in self._results:
            self._results[at] = self.wire.results_in(self[at])
        return self._results[at]

    def cleaned(self, text: str, rules: Cleaning) -> str:
        """Clean one of its results. That is needed to decide on it, to rewrite it and to measure it, and done once."""
        key = (text, rules)
        if key not in self._cleaned:
            self._cleaned[key] = cleaned(text, rules)
        return self._cleaned[key]

    def media(self, at: int) -> str:
        """Return a digest of a message's images and files, or an empty string if it has none."""
        parts = []
        message = self[at]
        # Most messages have only text and ids, and nothing in which media could stand.
        if _NESTED.isdisjoint(map(type, message.values())):
            return ""
        for _, part in media_in(message):
            # Clients move `cache_control` from one request to the next.
            parts.append(canonical({key: value for key, value in part.items() if key != "cache_control"}))
        return digest(*parts) if parts else ""

    # Finding messages

    def turns(self) -> Iterator[int]:
        return filter(self.is_turn, range(len(self.raw)))

    def turns_backwards(self) -> Iterator[int]:
        return filter(self.is_turn, reversed(range(len(self.raw))))

    def previous(self, at: int) -> int | None:
        """Return the position of the message before `at`. System messages come and go, so they are passed over."""
        for earlier in reversed(range(at)):
            if self.role(earlier) not in ("system", "developer"):
                return earlier
        return None

    def prompt(self) -> int | None:
        """Return the position of the user's opening message, or None if this request does not hold it."""
        first = next((at for at in range(len(self)) if self.role(at) == "user"), None)
        if first is None or self.parent or self.results_in(first):
            return None
        return first

    def ends_with_a_user(self) -> bool:
        """Tell whether a user spoke last. Some formats also give the role `user` to a message of results alone."""
        last = self.previous(len(self))
        if last is None or self.role(last) != "user":
            return False
        return bool(self.text(last)) or not self.results_in(last)

    def scratchpad(self) -> str | None:
        """Return the text of the last message if it could be a scratchpad: it is a user's, and holds no result."""
        last = len(self) - 1
        if last < 0 or self.role(last) != "user" or self.results_in(last):
            return None
        return self.text(last)

    # Calls and their results

    def own_calls(self, turn: int) -> list[Call]:
        """Return the calls that are written out in the turn."""
        if turn not in self._calls:
            self._calls[turn] = self.wire.calls(self[turn])
        return self._calls[turn]

    def calls_at(self, turn: int) -> list[Call]:
        """Return the turn's calls, even if it only refers to items that the provider has stored."""
        return self.own_calls(turn) or self.calls_named_by_results(turn)

    def calls_named_by_results(self, turn: int) -> list[Call]:
        """Return a call for each of the turn's results. A result shows nothing of its call but the id."""
        return [Call(self.wire.result_id(result), "", "") for result in self.results_of(turn)]

    def answers_to(self, turn: int) -> list[Json]:
        """Return the messages right after a turn that hold results."""
        return [self[at] for at in takewhile(self.results_in, range(turn + 1, len(self.raw)))]

    def results_of(self, turn: int) -> list[Json]:
        positions = range(turn + 1, len(self.raw))
        return list(chain.from_iterable(takewhile(bool, map(self.results_in, positions))))

    def parent_results(self) -> dict[str, str]:
        """Return the results that a chained request brings for its parent's calls, by call id."""
        if not self.parent:
            return {}
        return {self.wire.result_id(result): self.wire.text(result) for result in self.results_of(PARENT_TURN)}

    def earlier_result(self, call: Call) -> str | None:
        """Return what the latest call with the same tool and arguments got."""
        for turn in self.turns_backwards():
            if turn not in self._results_by_call:
                self._results_by_call[turn] = self._pair_by_fingerprint(turn)
            result = self._results_by_call[turn].get(call.fingerprint)
            if result:
                return self.wire.text(result)
        return None

    def _pair_by_fingerprint(self, turn: int) -> dict[str, Json]:
        results = Unpaired(self.wire, self.results_of(turn))
        paired: dict[str, Json] = {}
        for call in self.own_calls(turn):
            result = results.take(call)
            if result:
                paired.setdefault(call.fingerprint, result)
        return paired

    # The fields beside the messages

    def instructions(self) -> list[str]:
        """Return what the model reads beside the messages, or the names under which the provider stores it."""
        return [text_of({"content": value}) or canonical(value) for value in self._instruction_values()]

    def instruction_texts(self) -> list[str]:
        """Return the same as plain text in every format. Stored digests cover `instructions`, so that cannot change."""
        contents = [as_object(value).get("parts") or value for value in self._instruction_values()]
        return [text_of({"content": content}) or canonical(content) for content in contents]

    def _instruction_values(self) -> Iterator[object]:
        present = filter(self.body.fields.__contains__, INSTRUCTION_FIELDS)
        return filter(None, map(self.body.get, present))

    def thread(self) -> str:
        """Return the id of the conversation, if the provider keeps it under one."""
        return self.wire.thread(self.body)

    def identity(self) -> str:
        """Return a digest that is the same when the request is sent again, streamed or not."""
        # Hashing every message would take longer with each step, so the middle counts only by its size.
        size = f"{len(self)} {sum(map(len, self.raw))}"
        instructions = [self.body.fields.get(field, b"") for field in INSTRUCTION_FIELDS]
        parts = [*self.raw[:2], *self.raw[-2:], *instructions]
        return digest(size, self.parent, *[memoryview(part) for part in parts])


class Unpaired:
    """The results of a turn that no call has taken yet."""

    def __init__(self, wire: Format, results: list[Json]) -> None:
        self._wire = wire
        self._left = dict(enumerate(results))
        self._first = 0
        self._places_by_id: dict[str, deque[int]] = {}

    def take(self, call: Call) -> Json | None:
        """Remove the call's result, and return it. Where either lacks an id, they are paired in order."""
        if not self._left:
            return None
        while self._first not in self._left:
            self._first += 1
        if not call.id or self._wire.result_id(self._left[self._first]) in (call.id, ""):
            return self._left.pop(self._first)

        # Results come in any order from an agent that runs its calls at once.
        if not self._places_by_id:
            for place, result in self._left.items():
                self._places_by_id.setdefault(self._wire.result_id(result), deque()).append(place)
        candidates = [*self._first_with(call.id), *self._first_with("")]
        if not candidates:
            return None
        return self._left.pop(min(candidates))

    def _first_with(self, result_id: str) -> list[int]:
        places = self._places_by_id.get(result_id, deque())
        while places and places[0] not in self._left:
            places.popleft()
        return list(islice(places, 1))

    def rest(self) -> list[Json]:
        return list(self._left.values())


def is_unique(call: Call) -> bool:
    """Tell whether the call's id looks random, unlike `call_0` or `functions.getCustomerAccountDetails:0`."""
    if ":" in call.id:
        return False
    call_id = call.id[:_MAX_ID_READ]
    # Some providers build the id from the tool's name, and a long name would pass for random.
    if len(call.tool) > 8:
        call_id = call_id.replace(call.tool, " ")
    return _looks_random(call_id)


def are_unique(calls: list[Call]) -> bool:
    """Tell whether there are calls, and all their ids look random."""
    return bool(calls) and all(map(is_unique, calls))


@lru_cache(maxsize=1024)
def _looks_random(text: str) -> bool:
    return any(map(_is_varied, _RANDOM_RUN.findall(text)))


def _is_varied(run: str) -> bool:
    return len(set(run)) > 8 and not _WORDS.fullmatch(run)


def random_runs(text: str, most: int | None = None) -> list[str]:
    """Return the long runs of varied characters that are not merely words joined by hyphens, the last first."""
    runs = reversed(_RANDOM_RUN.findall(text))
    return list(islice(filter(_is_varied, runs), most))
