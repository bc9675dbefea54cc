"""Puts the output of a Responses stream together from its events.

A stream shows each call up to four times: when its item is added, when its arguments are done, when the item is done,
and in the final list. Clients differ in which of these they run, so all of them must be one and the same call.
"""

from itertools import count

from runbrake.formats import strict
from runbrake.formats.documents import Json, as_index, as_object, as_text
from runbrake.formats.responses import items

ADDED = "response.output_item.added"
DONE = "response.output_item.done"
_NO_ARGUMENTS = "{}"


class StreamedOutput:
    """The items of one round. Each is known by a key of our own, since `output_index` cannot be relied on."""

    def __init__(self, is_strict: bool) -> None:
        self.items: dict[int, Json] = {}
        self._is_strict = is_strict
        self._new_keys = count()
        self._key_at: dict[int, int] = {}
        self._done: set[int] = set()
        self._deltas: dict[int, list[str]] = {}

    def calls(self) -> list[int]:
        """Return the keys of the items that are calls."""
        return [key for key, item in self.items.items() if items.is_call(item)]

    def unfinished_text(self) -> str:
        """Return what the model has written into items that are not done."""
        return "".join(delta for deltas in self._deltas.values() for delta in deltas)

    def find(self, event: Json) -> int | None:
        """Return the key of the item that an event is about, if that is known."""
        index = as_index(event.get("output_index"))
        if index is not None:
            if index not in self._key_at:
                self._key_at[index] = next(self._new_keys)
            return self._key_at[index]

        # Some servers give no `output_index`. Their ids decide, and failing those it is the latest item.
        item = as_object(event.get("item"))
        ids = {as_text(each) for each in (event.get("item_id"), item.get("id"), item.get("call_id"))} - {""}
        if not ids or not self.items or event.get("type") == ADDED:
            return None
        for key, known in self.items.items():
            if as_text(known.get("id")) in ids or as_text(known.get("call_id")) in ids:
                return key
        return next(reversed(self.items))

    def put(self, event: Json) -> int:
        """Take in an item that is added or done, and return its key."""
        item = as_object(event.get("item"))
        key = self.find(event)
        if key is None or self._is_another_call(key, event):
            key = next(self._new_keys)
        if self._is_strict:
            self._check_same_call(key, item)
        self.items[key] = item

        index = as_index(event.get("output_index"))
        if index is not None:
            self._key_at[index] = key
        if event["type"] == DONE:
            self._done.add(key)
        self._deltas[key] = []
        return key

    def _is_another_call(self, key: int, event: Json) -> bool:
        """Say whether the event starts a new item at a call's index, as it does if a server uses an index twice."""
        known = self.items.get(key, {})
        if not items.is_call(known) or known.get("call_id") == as_object(event.get("item")).get("call_id"):
            return False
        return event["type"] == ADDED or key in self._done

    def add_detail(self, key: int | None, event: Json) -> None:
        """Take in any other event, such as a piece of an item's text or of its arguments."""
        if key in self._deltas and isinstance(event.get("delta"), str):
            self._deltas[key].append(event["delta"])
        # The event that ends a call's arguments names the call again.
        if self._is_strict and event.get("name"):
            known = {} if key is None else self.items.get(key, {})
            is_about_a_call = items.is_call(known) or "arguments" in event or "input" in event
            if is_about_a_call and event["name"] != known.get("name"):
                raise strict.unreadable("a call whose name changes")

    def finish(self, final: list[Json]) -> None:
        """Take in the final list of items. Clients also run a call that is only there."""
        nothing_was_streamed = not self.items
        unmatched = self.calls()
        for item in final:
            if not items.is_call(item):
                if nothing_was_streamed:
                    self.items[next(self._new_keys)] = item
                continue
            same_id = [key for key in unmatched if self.items[key].get("call_id") == item.get("call_id")]
            if same_id:
                unmatched.remove(same_id[0])
                self._reconcile(same_id[0], item)
            else:
                key = next(self._new_keys)
                self.items[key] = item
                self._done.add(key)

    def _reconcile(self, key: int, final: Json) -> None:
        """Make sure that the call which is judged is the one in the final list too."""
        if not self._is_strict:
            return
        self._check_same_call(key, final)
        known = self.items[key]
        streamed = items.read_call(known)
        if key not in self._done or not streamed.name or streamed.arguments == _NO_ARGUMENTS:
            self.items[key] = known | final

    def _check_same_call(self, key: int, item: Json) -> None:
        """Refuse an item that contradicts what the stream has said of a call. It may fill in what was missing."""
        known = self.items.get(key, {})
        if not items.is_call(known):
            return
        before = items.read_call(known)
        if not items.is_call(item):
            raise strict.unreadable("a call whose type changes")
        after = items.read_call(item)
        if before.name and before.name != after.name:
            raise strict.unreadable("a call whose name changes")
        if key in self._done and len({before.arguments, after.arguments} - {_NO_ARGUMENTS}) > 1:
            raise strict.unreadable("a call whose arguments change")
