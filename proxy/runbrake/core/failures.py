"""A run of failures of one model upstream or one tool endpoint."""

from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from runbrake.core.events import OUTAGE

LIFT_SECONDS = 60


class Failures(Struct, frozen=True):
    count: int = 0
    lifts_at: float = 0
    excused_at: float | None = None
    """When the last one's Retry-After has been waited out."""
    cause: str = ""
    fingerprint: str = ""
    of_any_call: bool = False
    """If not, one call keeps failing, and another may well work."""

    def as_of(self, now: float) -> Self:
        if now >= self.lifts_at:
            return type(self)()
        if self.excused_at is not None and now >= self.excused_at:
            return replace(self, count=self.count - 1, excused_at=None)
        return self

    def bar(self, retries: int | None, fingerprint: str) -> bool:
        return retries is not None and self.count > retries and (self.of_any_call or fingerprint == self.fingerprint)

    def after(
        self,
        count_at_start: int,
        at: float,
        cause: str,
        fingerprint: str,
        retry_after: float | None,
    ) -> "Failures":
        """Calls that left together share their `count_at_start`, so their failures count once."""
        if count_at_start != self.count:
            return self
        same_call = fingerprint == self.fingerprint
        goes_on = bool(self.count) and (same_call or cause == self.cause)
        return Failures(
            self.count + 1 if goes_on else 1,
            at + LIFT_SECONDS,
            None if retry_after is None else at + retry_after,
            cause,
            fingerprint,
            cause == OUTAGE or (goes_on and (self.of_any_call or not same_call)),
        )


NO_FAILURES = Failures()
