"""What runbrake adds to a request, and the other ways to send it if the upstream rejects that.

Servers word a rejection in any way, so only a trial tells whose fault it is. The call is sent again without some of
the additions, as the same step, and a lesson is drawn only if that succeeds. A rejected request costs no money.
"""

import re
from enum import StrEnum
from typing import NamedTuple

from runbrake.core.faults import Cause, Fault
from runbrake.engine import retrying
from runbrake.engine.endings import NoReply
from runbrake.formats.documents import as_object, as_text, loads_object


class Addition(StrEnum):
    USAGE = "stream_options"
    """Without it, the stream's usage is estimated."""
    CAP_NAME = "output_cap"
    """The name of a cap in a request that had none. The cap is never dropped, but goes under the other name."""
    NO_TOOLS = "tool_choice"
    """Without it, a wrap-up's calls are still withheld."""
    COUNT = "token_count"
    """This is a request of its own. Without it, the input is estimated."""


class Lesson(NamedTuple):
    """What an upstream has shown of the additions, for one model."""

    accepted: frozenset[Addition] = frozenset()
    rejected: frozenset[Addition] = frozenset()

    def updated(self, newer: "Lesson") -> "Lesson":
        accepted = (self.accepted - newer.rejected) | newer.accepted
        return Lesson(accepted, (self.rejected - newer.accepted) | newer.rejected)


NO_LESSON = Lesson()
# They stand in the order of what it costs to do without each, the least first.
_NAMES = {
    Addition.CAP_NAME: retrying.NAMES_THE_CAP,
    Addition.NO_TOOLS: re.compile(r"tool[_ ]?(choice|config)|function_?calling"),
    Addition.USAGE: re.compile(r"stream_?options|include_?usage"),
}
_NOT_A_FIELD = ("", "validation_error", "body", "request")
"""Some servers have these in an error's `param`, which otherwise names the field at fault."""


class Trials:
    """Chooses which additions to do without, in each try of one call."""

    def __init__(self, wanted: frozenset[Addition], known: Lesson) -> None:
        self._known = known
        self._added = wanted - known.rejected
        self._left_out: frozenset[Addition] = frozenset()
        self._tried = {self._left_out}
        self._named: set[Addition] = set()
        self._agents_error: NoReply | None = None
        """The latest rejection that names no addition."""

    @property
    def avoided(self) -> frozenset[Addition]:
        return self._known.rejected | self._left_out

    def give_up_with(self, error: NoReply) -> NoReply | None:
        """Return the error for the agent, or None if there is another way to try."""
        if error.head.status not in retrying.REJECTIONS:
            return error
        text = retrying.wording_of(error.body)
        named = {each for each in self._added if _NAMES[each].search(text)}
        self._named |= named
        if not named:
            self._agents_error = error
        way = self._next_way(named, error.body)
        if way in self._tried:
            # The other name of the cap may bring an error of its own, which must not hide the agent's.
            return self._agents_error or error
        self._tried.add(way)
        self._left_out = way
        return None

    def _next_way(self, named: set[Addition], error: bytes) -> frozenset[Addition]:
        if named - self._left_out:
            return self._left_out | named
        if named:
            # The cap is never left out, so this may be about its other name.
            return self._left_out - (named & {Addition.CAP_NAME})
        if _blames_the_agent(error):
            return self._left_out
        # All the suspects go at once, so that an agent's own mistake costs the upstream only one more request.
        return self._left_out | (self._added - self._known.accepted)

    def lesson(self) -> Lesson | None:
        """Return what is new, now that the upstream has taken the request."""
        if not self._added:
            return None
        # Of several suspects only the one that is missed least is blamed. The next call tries the others again.
        suspects = [each for each in _NAMES if each in self._left_out - self._named]
        rejected = self._left_out.difference(suspects[1:])
        lesson = Lesson(self._added - self._left_out - self._known.accepted, rejected)
        return None if lesson == NO_LESSON else lesson


def _blames_the_agent(error: bytes) -> bool:
    """Say whether the error names the field at fault, or says that the input is too long."""
    document = loads_object(error) or {}
    param = as_text(as_object(document.get("error", document)).get("param"))
    return param not in _NOT_A_FIELD or bool(retrying.FULL_CONTEXT.search(retrying.wording_of(error)))


def cap_fault(upstream: str, error: NoReply) -> Fault | None:
    """Return the error for an upstream that has taken no field for a cap, if its last answer says that."""
    if not retrying.rejects_the_field_of_the_cap(error.head.status, error.body):
        return None
    problem = (
        f"upstream {upstream!r} rejects a cap on output tokens, and a limit cannot hold without one. Do without "
        "`limits.output_tokens`, and give the model a `max_output` in `prices` that the ceilings have room for"
    )
    return Fault(Cause.UNENFORCEABLE, problem)
