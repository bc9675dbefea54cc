"""A freeze: an operator's stop of every trajectory that has certain labels, for a time."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property

from msgspec import Struct

from runbrake.config.match import Match
from runbrake.core.events import Frozen
from runbrake.core.types import Outcome


class Freeze(Struct, frozen=True, omit_defaults=True, dict=True):
    """The names of these fields are stored."""

    id: str
    labels: dict[str, str]
    """Names and globs, as in a `match`."""
    since: float
    until: float
    note: str = ""
    actor: str = ""
    idempotency_key: str = ""
    """The digest of the one that it was made with."""
    lifted_at: float = 0
    """When a person ended it, if one has."""
    lifted_note: str = ""
    lifted_by: str = ""

    @property
    def ends(self) -> float:
        return self.lifted_at or self.until

    def is_in_force(self, now: float) -> bool:
        # A replica whose clock is behind must not take a lifted freeze for one that has yet to end.
        return not self.lifted_at and self.until > now

    @cached_property
    def _match(self) -> Match:
        return Match.model_construct(labels=self.labels)

    def covers(self, labels: Mapping[str, str]) -> bool:
        return self._match.fits_labels(labels)


def stop_for(freezes: Sequence[Freeze], labels: Iterable[Mapping[str, str]], now: float) -> Frozen | None:
    """Return the stop of the freeze that lasts longest, among those that cover any of these sets of labels."""
    covering = [freeze for each in labels for freeze in freezes if freeze.is_in_force(now) and freeze.covers(each)]
    if not covering:
        return None
    freeze = max(covering, key=lambda each: each.until)
    which = ", ".join(f"{name}={value}" for name, value in freeze.labels.items())
    until = f"{datetime.fromtimestamp(freeze.until, UTC):%Y-%m-%d %H:%M:%S} UTC"
    reason = f"{freeze.actor or 'an operator'} has frozen all runs with {which} until {until}"
    if freeze.note:
        reason += f": {freeze.note}"
    return Frozen(Outcome.FROZEN, 0, 0, reason, freeze.until, freeze=freeze.id, note=freeze.note, actor=freeze.actor)
