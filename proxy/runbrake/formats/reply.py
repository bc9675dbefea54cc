"""A model's reply in any format, and the usage that a client is told when several replies stand as one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from runbrake.core.types import Usage
from runbrake.formats.documents import Json, as_count, as_object, as_text


@dataclass
class Reply:
    """What one model call returned."""

    turn: Json
    """The assistant message, in the form that a request takes."""
    usage: Usage | None
    """None if the upstream reported none."""
    final: bool = False
    """It is an answer: the model ended its turn with no call."""
    ended: bool = True
    """False if the stream broke off, so that its usage is at best partial."""
    cut: bool = False
    """It reached the cap on its output."""
    tier: Mapping[str, str] = field(default_factory=dict)
    side_calls: Sequence[tuple[str, Usage]] = ()
    """Work that `usage` leaves out, such as a compaction, each with its model if that is another."""
    id: str = ""
    """Its id, if the provider keeps the history and a later request can continue from it."""


def earlier_output(replies: Sequence[Reply]) -> int:
    return sum(reply.usage.output for reply in replies if reply.usage)


def with_more_output(document: Json, key: str, counts: tuple[str, ...], tokens: int) -> Json:
    """Clients size their context by the input, so they are told the last call's, and the output of all."""
    usage = as_object(document.get(key))
    sums = {name: as_count(usage[name]) + tokens for name in counts if name in usage}
    return document | {key: usage | sums} if sums else document


def tier_in(get: Callable[[str], object]) -> dict[str, str]:
    return {key: value for key in ("service_tier", "speed") if (value := as_text(get(key)))}
