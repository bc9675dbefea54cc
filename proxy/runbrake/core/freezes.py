"""A freeze: an operator's stop of every trajectory that has certain labels, for a time."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime

from msgspec import Struct

from runbrake.config.match import Match
from runbrake.core.events import Frozen
from runbrake.core.types import Outcome


class Freeze(Struct, frozen=True, omit_defaults=True):
    """The names of these fields are stored."""

    id: str
    labels: dict[str, str]
    """Names and globs, as in a `match`."""
    since: float
    until: float
    note: str = ""
    actor: str = ""

    def covers(self, labels: Mapping[str, str]) -> bool:
        return Match.model_construct(labels=self.labels).fits_labels(labels)


def stop_for(freezes: Sequence[Freeze], labels: Iterable[Mapping[str, str]], now: float) -> Frozen | None:
    """Return the stop of the freeze that lasts longest, among those that cover any of these sets of labels."""
    covering = [freeze for each in labels for freeze in freezes if freeze.until > now and freeze.covers(each)]
    if not covering:
        return None
    freeze = max(covering, key=lambda each: each.until)
    which = ", ".join(f"{name}={value}" for name, value in freeze.labels.items())
    until = f"{datetime.fromtimestamp(freeze.until, UTC):%Y-%m-%d %H:%M:%S} UTC"
    reason = f"{freeze.actor or 'an operator'} has frozen all runs with {which} until {until}"
    if freeze.note:
        reason += f": {freeze.note}"
    return Frozen(Outcome.FROZEN, 0, 0, reason, freeze.until, freeze=freeze.id, note=freeze.note, actor=freeze.actor)
