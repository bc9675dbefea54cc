"""Puts the calls of a Chat Completions stream together from their pieces.

Servers may give every call the same index or none, all calls one id, or each piece a new id, and may split or repeat
a name. Clients differ in what they make of that, so `StreamedCalls` can also restate a piece in the one form that all
of them read alike: each call has an index of its own, and its name comes once and whole.
"""

from dataclasses import dataclass, field

from runbrake.formats.chat.replies import target_of
from runbrake.formats.documents import Json, as_index, as_text, canonical, loads_object

_KNOWN_FIELDS = ("index", "id", "type", "function", "custom")


def name_and_arguments(piece: Json) -> tuple[str, str]:
    target = target_of(piece)
    name = as_text(target.get("name"))
    arguments = target.get("arguments", target.get("input"))
    if isinstance(arguments, dict):
        return name, canonical(arguments)
    return name, as_text(arguments)


@dataclass
class StreamedCall:
    index: int | None
    """The index that the upstream gave it."""
    id: str = ""
    kind: str = "function"
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    other_fields: Json = field(default_factory=dict)
    sent_name: str = ""
    """The name that the client has been given by `with_whole_name`, if any."""

    def add(self, piece: Json) -> None:
        if piece.get("custom"):
            self.kind = "custom"
        self.id = self.id or as_text(piece.get("id"))
        name, arguments = name_and_arguments(piece)
        if name != self.name:
            self.name += name
        if arguments:
            self.arguments.append(arguments)
        for key, value in piece.items():
            if key not in _KNOWN_FIELDS and value is not None:
                self.other_fields[key] = value

    def is_continued_by(self, piece: Json) -> bool:
        """Say whether a piece at this call's index belongs to it, or starts another call."""
        name, arguments = name_and_arguments(piece)
        if not name:
            return True
        piece_id = as_text(piece.get("id"))
        if piece_id and self.id and piece_id != self.id:
            return False
        looks_new = self.name and (arguments or name != self.name)
        return not (looks_new and self._has_whole_arguments())

    def _has_whole_arguments(self) -> bool:
        if not self.arguments or not self.arguments[-1].rstrip().endswith("}"):
            return False
        return loads_object("".join(self.arguments)) is not None

    def with_whole_name(self, piece: Json) -> Json:
        """Return a piece for the client. The first that has any of the name gets all of it, and the others none."""
        target = target_of(piece)
        if not target.get("name"):
            return piece
        if self.sent_name:
            target = {key: value for key, value in target.items() if key != "name"}
        else:
            target = target | {"name": self.name}
            self.sent_name = self.name
        return piece | {"function" if piece.get("function") else "custom": target}

    def whole(self) -> Json:
        """Return the call as a whole reply would have it."""
        arguments_key = "input" if self.kind == "custom" else "arguments"
        target = {"name": self.name, arguments_key: "".join(self.arguments)}
        return {"id": self.id, "type": self.kind, self.kind: target} | self.other_fields


class StreamedCalls:
    """The calls of one round. A call is known by its position in `all`."""

    def __init__(self) -> None:
        self.all: list[StreamedCall] = []
        self._client_indexes: dict[int, int] = {}

    def add(self, piece: Json) -> int:
        """Add a piece to the call that it continues, or to a new one, and return that call's position."""
        index = as_index(piece.get("index"))
        at_index = [at for at, call in enumerate(self.all) if index is None or call.index in (index, None)]
        with_same_id = [at for at in at_index if piece.get("id") and self.all[at].id == piece["id"]]
        candidates = with_same_id or at_index
        if candidates and self.all[candidates[-1]].is_continued_by(piece):
            position = candidates[-1]
        else:
            position = len(self.all)
            self.all.append(StreamedCall(index))
        self.all[position].add(piece)
        return position

    def client_index(self, position: int, keep_own: bool) -> int:
        """Return the index under which the client sees a call.

        Indexes run on from those that the client has seen, which need not have started at 0. With `keep_own`, a call
        keeps the upstream's index unless a client would take it for an earlier call's.
        """
        if position not in self._client_indexes:
            index = max(self._client_indexes.values(), default=-1) + 1
            if keep_own:
                index = max(index, self.all[position].index or 0)
            self._client_indexes[position] = index
        return self._client_indexes[position]
