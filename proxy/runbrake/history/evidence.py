"""The evidence that relates a request to a trajectory which it neither names nor continues.

A delivered reply leaves notes in the store's index, and a request looks for those that it fits. This module writes and
reads them, and the relay does the filing. A note has digests and the trajectory's id, and never any text.

Unlike the keys in `lineage`, these cover no upstream, format or credential. So they give a request the limits of a
trajectory, and none of its content.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import msgspec

from runbrake.core.events import Argument, CallGranted, Setup
from runbrake.core.state import State
from runbrake.core.types import digest, stored_key
from runbrake.history import claims
from runbrake.history.conversation import is_unique, random_runs
from runbrake.history.lineage import Delivered
from runbrake.history.profile import Profile, short_digest
from runbrake.history.quotes import Passage, Quotes, passages_of

FEW_NOTES = 16
MANY_NOTES = 256
"""So many notes are read under a key that unrelated runs may share, or whose older notes are mostly spent."""

Note = tuple[str, str]


class Leads(NamedTuple):
    """The trajectories that a request's evidence points to. Each list of ids has the latest first."""

    call_ids: list[set[str]]
    """One set for each piece of evidence, here and in `quotes`."""
    quotes: list[set[str]]
    arguments: dict[Argument, list[str]]
    """These and the rest hold only if the trajectory's state agrees."""
    handoffs: list[str]
    restarts: list[str]
    retries: list[str]


class _Filed(msgspec.Struct, array_like=True, omit_defaults=True):
    trajectory: str
    end_user: str
    setup: str = ""
    argument: Argument | None = None
    passages: tuple[Passage, ...] = ()


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(_Filed).decode


class Evidence:
    """The notes of one request: those that it looks for, and those that it leaves."""

    def __init__(self, profile: Profile, labels: Mapping[str, str]) -> None:
        self.profile = profile
        self._quotes = Quotes(profile)
        # The braces put all of one set of labels in one slot of a Redis Cluster, so that one script reads them.
        self._prefix = f"{{{short_digest(stored_key((labels,)))}}}"

    def _key(self, kind: str, name: object) -> str:
        return f"{self._prefix}{kind}:{name}"

    @property
    def _opening(self) -> str:
        return _opening(self.profile.setup, self.profile.task)

    # Leaving notes

    def _note(self, key: str, trajectory: str, state: State, **details: object) -> Note:
        filed = _Filed(trajectory, self.profile.end_user or state.conversations.end_user)
        return key, _encode(msgspec.structs.replace(filed, **details)).decode()

    def of_reply(self, trajectory: str, state: State, reply: Delivered, grants: Iterable[CallGranted]) -> list[Note]:
        """Return the notes for a reply that is about to be delivered, with the grants of its calls."""
        notes = []
        for call in filter(is_unique, reply.calls):
            notes.append(
                self._note(
                    self._key("id", digest(max(random_runs(call.id), key=len, default=call.id))), trajectory, state
                )
            )
        for key, passages in passages_of(reply.text, self.profile).items():
            notes.append(self._note(self._key("quote", key), trajectory, state, passages=tuple(passages)))
        for grant in grants:
            asker = state.conversations.known.get(grant.agent)
            if not grant.handover or not asker:
                continue
            if grant.handover.user_texts and asker.users:
                key_of_users = self._key("users", asker.users)
                notes.append(self._note(key_of_users, trajectory, state, setup=_opening(asker.setup, "")))
            for argument in grant.handover.arguments:
                for key, _ in argument.landmarks:
                    notes.append(self._note(self._key("argument", key), trajectory, state, argument=argument))
        return list(dict.fromkeys(notes))

    def of_stop(self, trajectory: str, state: State, conversation: str) -> list[Note]:
        """Return the notes for a request that is about to get a stop. Its conversation may have opened otherwise."""
        # A chained request has no opening of its own.
        openings = {self._opening} if self.profile.task else set()
        known = state.conversations.known.get(conversation)
        if known:
            openings.add(_opening(known.setup, known.task))
        return [self._note(self._key("stopped", opening), trajectory, state) for opening in sorted(openings)]

    def of_failure(self, trajectory: str, state: State) -> list[Note]:
        """Return the notes for a trajectory's first request, which has failed."""
        return [self._note(self._key("failed", self._opening), trajectory, state)]

    # Looking for them

    @cached_property
    def _keys(self) -> dict[str, list[str]]:
        profile = self.profile
        names: dict[str, Iterable[object]] = {
            "id": map(digest, profile.call_ids),
            "quote": self._quotes.keys,
            "argument": profile.task_landmarks,
            "users": profile.user_prefixes,
            "failed": [self._opening] if profile.is_an_opening else [],
        }
        return {kind: [self._key(kind, name) for name in found] for kind, found in names.items()}

    def wanted(self) -> dict[str, int]:
        """Return the keys to look up, and how many notes to read under each."""
        wanted = self.wanted_for_a_restart()
        for kind, keys in self._keys.items():
            wanted |= dict.fromkeys(keys, FEW_NOTES if kind in ("id", "quote") else MANY_NOTES)
        return wanted

    def wanted_for_a_restart(self) -> dict[str, int]:
        return {self._key("stopped", self._opening): MANY_NOTES}

    def leads_for_a_restart(self, found: Mapping[str, list[str]]) -> Leads:
        notes = found.get(self._key("stopped", self._opening), ())
        return Leads([], [], {}, [], _trajectories(self._read(notes)), [])

    def leads(self, found: Mapping[str, list[str]]) -> Leads:
        """Work out where the notes under the `wanted` keys point."""

        def under(kind: str) -> Iterator[_Filed]:
            for key in self._keys[kind]:
                if key in found:
                    yield from self._read(found[key])

        own_setup = _opening(self.profile.setup, "")
        by_call_id = [set(_trajectories(self._read(found[key]))) for key in self._keys["id"] if key in found]
        return Leads(
            [each for each in by_call_id if each],
            self._quotes.quoted(self._passages(found)),
            self._arguments(under("argument")),
            _trajectories(filed for filed in under("users") if filed.setup != own_setup),
            self.leads_for_a_restart(found).restarts,
            _trajectories(under("failed")),
        )

    def _read(self, notes: Iterable[str]) -> Iterator[_Filed]:
        """Yield the notes, less those of another end user."""
        own = self.profile.end_user
        for filed in map(_decode, dict.fromkeys(notes)):
            if not own or filed.end_user in ("", own):
                yield filed

    def _passages(self, found: Mapping[str, list[str]]) -> Iterator[tuple[int, str, tuple[Passage, ...]]]:
        for landmark, key in zip(self._quotes.keys, self._keys["quote"], strict=True):
            if key in found:
                yield from ((landmark, filed.trajectory, filed.passages) for filed in self._read(found[key]))

    def _arguments(self, notes: Iterable[_Filed]) -> dict[Argument, list[str]]:
        by_argument = defaultdict(list)
        for filed in notes:
            if filed.argument:
                by_argument[filed.argument].append(filed)
        spans = {}
        for argument in by_argument:
            start = claims.start_in_task(self.profile, argument)
            if start is not None:
                spans[argument] = range(start, start + argument.length)

        found = {}
        for argument, span in spans.items():
            # One run's task may be the start of another's, as "... order 1" is of "... order 12".
            if not any(_is_within(span, other) for other in spans.values()):
                found[argument] = _trajectories(by_argument[argument])
        return found


def _opening(setup: Setup, task: str) -> str:
    return digest(setup.instructions, setup.tools, task)


def _trajectories(notes: Iterable[_Filed]) -> list[str]:
    return list(dict.fromkeys(filed.trajectory for filed in notes))


def _is_within(span: range, other: range) -> bool:
    return other.start <= span.start and span.stop <= other.stop and len(span) < len(other)
