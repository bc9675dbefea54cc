"""A model's reply in any format, and the usage that a client is told when several replies stand as one."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from runbrake.core.types import Unpriced, Usage
from runbrake.formats.documents import Json, as_count, as_object
from runbrake.formats.reported_cost import ReportedCost

Counts = defaultdict[str, int]


@dataclass
class Reply:
    """What one model call returned."""

    turn: Json
    """The assistant message, in the form that a request takes."""
    usage: Usage | None
    """The tokens that the upstream reported, or None if it reported none."""
    final: bool = False
    """It is an answer: the model ended its turn with no call."""
    ended: bool = True
    """The reply is complete. If its stream broke off, its usage is at best partial."""
    cut: bool = False
    """It reached the cap on its output."""
    tier: Mapping[str, str] = field(default_factory=dict)
    """The fields that say which of a model's prices applied, such as `service_tier`."""
    side_calls: Sequence[tuple[str, Usage]] = ()
    """Work that `usage` leaves out, such as a compaction, each with its model if that is another."""
    id: str = ""
    """Its id, if the provider keeps the history and a later request can continue from it."""
    links: dict[str, str] | None = None
    """What a re-ask must name of it, such as the container in which its code waits. Only its format reads these."""
    model: str = ""
    """The model that answered, by the provider's name for it."""
    fell_back: bool = False
    """The provider says that this is not the model which was asked for."""
    shares: Sequence[tuple[str, Usage]] = ()
    """How `usage` divides among models, if the one that was asked for is a system of several."""
    images: Usage | None = None
    """What the provider's tool used to make images. It is billed, but it is no part of the conversation's tokens."""
    cost: ReportedCost | None = None
    """The upstream's bill. With it, `usage` is complete even if the reply has ended in an error."""
    unpriced: Sequence[Unpriced] = ()
    """Work that is billed, and that the reply does not measure."""


def counts_in(holder: object) -> Counts:
    """Read the counts in a part of a usage. One that is absent, or is no count, is 0."""
    counts: Counts = defaultdict(int)
    if isinstance(holder, dict):
        for key, value in holder.items():
            if value:
                counts[key] = as_count(value)
    return counts


def output_in(counts: Json, key: str, input_tokens: int) -> int:
    """Read the output tokens. Some servers leave reasoning out of that count, but not out of the total."""
    return max(as_count(counts.get(key)), as_count(counts.get("total_tokens")) - input_tokens)


def earlier_output(replies: Sequence[Reply]) -> int:
    """Add up the output tokens of replies that were withheld."""
    return sum(reply.usage.output for reply in replies if reply.usage)


def with_more_output(document: Json, key: str, counts: tuple[str, ...], tokens: int) -> Json:
    """Add output tokens to the named `counts` of the usage under `key`.

    Clients size their context by the input, so they are told the input of the last call, and the output of all.
    """
    usage = as_object(document.get(key))
    sums = {name: as_count(usage[name]) + tokens for name in counts if name in usage}
    if not sums:
        return document
    return document | {key: usage | sums}


def tier_in(get: Callable[[str], object]) -> dict[str, str]:
    """Read the fields that choose among a model's prices, from a request or a reply."""
    tier = {}
    for key in ("service_tier", "speed", "inference_geo"):
        value = get(key)
        if value and isinstance(value, str):
            tier[key] = value
    return tier
