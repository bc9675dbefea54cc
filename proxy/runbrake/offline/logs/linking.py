"""Finds the runs and conversations in a log that has each model call's whole request.

A call continues the one whose messages and reply it extends. Only digests are kept of the history that it repeats.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from runbrake.core.types import Call, digest
from runbrake.formats.documents import Json, dumps
from runbrake.history.conversation import is_unique
from runbrake.offline.logs import fields, messages
from runbrake.offline.logs.calls import LoggedCall
from runbrake.offline.logs.reader import Run
from runbrake.offline.logs.spool import Spool, scratch_database


class _Clue(NamedTuple):
    """A key that the call before this one may have left."""

    key: str
    means_new_history: bool = False
    is_proof: bool = True
    """It holds even if another call has continued that one already, as when a request is tried again."""


@dataclass
class Request:
    """A logged call, with what may tie it to others."""

    call: LoggedCall
    name: str = ""
    """The id of its run or, if no other call has it and it is not `is_named`, only of itself."""
    is_named: bool = False
    delegation: str = ""
    """Which sub-agent made the call, if the log tells."""
    has_history: bool = False
    has_reply: bool = False
    """The reply was captured whole, and is not pieced together from the spans of its tools."""
    last_turn: Json | None = None
    """The previous reply, as this request sent it back."""
    clues: list[_Clue] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)
    chain: int = 0
    """The number that it shares with the calls which continue one another."""

    def read(self, history: list[Json], tools: object) -> None:
        """Take in the request's messages, in the form of `messages`. The call must have its reply, if it is known."""
        call = self.call
        self.has_history = True
        opening = next((at for at, message in enumerate(history) if message["role"] != "system"), len(history))
        call.instructions = digest(dumps(history[:opening]))
        call.tools = digest(dumps(tools))
        call.offered = fields.tool_names(tools)
        # A turn at the very end is a prefill: the start of the reply, which the agent wrote itself.
        if history and messages.is_turn(history[-1]):
            history = history[:-1]
        last = max((at for at, message in enumerate(history) if messages.is_turn(message)), default=-1)
        call.news = history[last + 1 :]

        task = _digest_of(history[opening : opening + 1])
        earlier = _digest_of(history[: max(0, last)])
        whole = _digest_of(history)
        if last >= 0:
            self.last_turn = history[last]
            same, same_but_instructions, same_task = self._keys_of(earlier, task, history[last])
            self.clues += [_Clue(same), _Clue(same_but_instructions), _Clue(earlier, is_proof=False)]
            self.clues += [_Clue(key, means_new_history=True) for key in _call_keys(history[last]["tool_calls"])]
            self.clues.append(_Clue(same_task, means_new_history=True, is_proof=False))
        else:
            # Where the provider keeps the history, a request has only the results.
            answered = [{"id": each["tool_call_id"]} for each in call.news if each["role"] == "tool"]
            self.clues += map(_Clue, _call_keys(answered))
        if call.reply:
            self.keys += [*self._keys_of(whole, task, call.reply), *_call_keys(call.reply["tool_calls"])]
        else:
            self.keys.append(whole)

    def note_reply_ids(self, own: str, previous: str) -> None:
        """Take in the reply's id, and that of the stored reply which the request says that it continues."""
        if own:
            self.keys.append(digest("reply", own))
        if previous:
            self.clues.insert(0, _Clue(digest("reply", previous)))

    def _keys_of(self, history: str, task: str, turn: Json) -> tuple[str, str, str]:
        said = _digest_of([turn])
        return digest(self.call.instructions, history, said), digest(history, said), digest("task", task, said)


def _digest_of(history: Sequence[Json]) -> str:
    """System messages come and go, and agents trim the text of a reply, so neither counts."""
    parts = []
    for message in history:
        if messages.is_turn(message):
            parts.append(dumps([message["content"].strip(), message["tool_calls"]]))
        elif message["role"] != "system":
            parts.append(dumps(message))
    return digest(*parts)


def _call_keys(calls: Sequence[Json]) -> list[str]:
    return [digest("call", call["id"]) for call in calls if is_unique(Call(call["id"], "", ""))]


class _Ends:
    """The calls that later ones may continue, under the keys that they left."""

    def __init__(self) -> None:
        self._database = scratch_database(
            """CREATE TABLE ends (key TEXT, call INTEGER, is_open INTEGER, run TEXT, chain INTEGER);
               CREATE INDEX by_key ON ends (key, is_open, call);
               CREATE INDEX by_call ON ends (call)"""
        )

    def add(self, scope: str, number: int, run: str, request: Request) -> None:
        rows = [(digest(scope, key), number, run, request.chain) for key in request.keys]
        self._database.executemany("INSERT INTO ends VALUES (?, ?, 1, ?, ?)", rows)

    def take(self, scope: str, request: Request) -> tuple[str, int, bool] | None:
        """Return the run and the chain that a request continues, and whether it changed their history.

        Runs of one task may have the same history so far. So a call that nothing has continued yet comes first.
        """
        query = "SELECT call, run, chain FROM ends WHERE key = ? AND is_open = ? ORDER BY call DESC LIMIT 1"
        tries = [(clue, True) for clue in request.clues] + [(clue, False) for clue in request.clues if clue.is_proof]
        for clue, is_open in tries:
            found = self._database.execute(query, (digest(scope, clue.key), is_open)).fetchone()
            if found:
                number, run, chain = found
                self._database.execute("UPDATE ends SET is_open = 0 WHERE call = ?", (number,))
                return run, chain, clue.means_new_history or not is_open
        return None

    def close(self) -> None:
        self._database.close()


class Linker:
    def __init__(self) -> None:
        self._requests = Spool[Request]()

    def add(self, request: Request, identity: str) -> None:
        """Add a request, unless one with this name and `identity` was logged before."""
        self._requests.add(request.name, request, identity, request.call.at)

    def runs(self) -> Iterator[tuple[Run, bool]]:
        """Yield each run, and whether it is one call that had nothing by which to join it to others."""
        ends = _Ends()
        runs = Spool[Request]()
        for number, (request, shares_its_name) in enumerate(self._requests.by_time()):
            request.is_named |= shares_its_name
            scope = request.name if request.is_named else ""
            found = ends.take(scope, request) or (request.name, number, False)
            run, request.chain, request.call.has_new_history = found
            ends.add(scope, number, run, request)
            runs.add(run, request)
        ends.close()
        self._requests.close()

        for name, requests in runs.groups():
            is_stray = len(requests) == 1 and not (requests[0].is_named or requests[0].has_history)
            yield Run(name, _in_conversations(requests)), is_stray
        runs.close()


def _in_conversations(requests: list[Request]) -> list[LoggedCall]:
    """Give each call of a run its conversation."""
    chains: dict[int, list[Request]] = {}
    for request in requests:
        chains.setdefault(request.chain, []).append(request)

    conversations: list[list[Request]] = []
    latest: dict[tuple[str, str], list[Request]] = {}
    for chain in chains.values():
        _recover_replies(chain)
        first = chain[0]
        earlier = latest.get(_speaker(first))
        if earlier and _goes_on(earlier[-1], first):
            first.call.has_new_history = first.has_history
            earlier += chain
        else:
            conversations.append(chain)
            latest[_speaker(first)] = chain

    # A lone call at the start is often a side matter, such as finding a title.
    main = min(conversations, key=lambda each: (bool(each[0].delegation), len(each) == 1))
    for number, conversation in enumerate(conversations):
        for request in conversation:
            request.call.agent = "" if conversation is main else str(number)
            request.call.is_main = _speaker(conversation[0]) == _speaker(main[0])
    return [request.call for request in requests]


def _speaker(request: Request) -> tuple[str, str]:
    return request.delegation, request.call.instructions


def _goes_on(last: Request, first: Request) -> bool:
    """An agent that stops in the middle of its work, and starts again with other messages, has been compacted."""
    if not first.has_history:
        return True
    return not last.call.is_final and last.call.ended <= first.call.at


def _recover_replies(chain: list[Request]) -> None:
    """A reply that the log left out is in the next request."""
    for request, following in pairwise(chain):
        request.call.reply = request.call.reply or following.last_turn
