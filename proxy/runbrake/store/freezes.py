"""The tenant's freezes: one stored text, which each process copies and which is only ever replaced as a whole."""

import asyncio
import math
import secrets
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from runbrake import log
from runbrake.core.events import Frozen, Stopped
from runbrake.core.faults import Cause, Fault
from runbrake.core.freezes import Freeze
from runbrake.store.base import Store, StoreError

REFRESH_SECONDS = 1
MAX_IN_FORCE = 100
MAX_ENDED = 100
KEEP_SECONDS = 30 * 86400
"""For how long the list is kept after its last freeze has ended."""
MAX_TRIES = 50
"""How often a change is tried while other processes keep changing the list."""
_KEY = "freezes"
_NO_VERSION = "none"
_decode = msgspec.json.Decoder(list[Freeze]).decode


class Listing(NamedTuple):
    in_force: list[Freeze]
    """The newest comes first."""
    ended: list[Freeze]
    """The one that ended last comes first."""


class Freezes:
    """Call each method inside `Health.watch`."""

    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self.known: Sequence[Freeze] = ()
        """Those that were in force at the last reading."""
        self._store = store
        self._clock = clock
        self._text = ""
        """As it is stored: a version, a space and a JSON list. An unchanged version is not sent again."""
        self._all: Sequence[Freeze] = ()
        self._read_at = -math.inf
        """When the last reading began, by the event loop's clock."""
        self._lock = asyncio.Lock()
        self._asked_at = (-math.inf, -math.inf)
        """When the last two decisions that were a second or more apart asked for the freezes."""

    @property
    def are_in_steady_use(self) -> bool:
        """Whether this process has been making decisions for a while, and still is. Each begins with `refresh`."""
        now = asyncio.get_running_loop().time()
        earlier, latest = self._asked_at
        return now - latest < REFRESH_SECONDS and now - earlier < 3 * REFRESH_SECONDS

    async def refresh(self, stop: Stopped | None = None) -> None:
        """Read the freezes, unless that was done within the last second.

        `stop` is that of the trajectory about to be decided on. If it is of a freeze that is news here, the freezes are
        read at once, or the decision would take that freeze to be over.
        """
        now = asyncio.get_running_loop().time()
        if now >= self._asked_at[1] + REFRESH_SECONDS:
            self._asked_at = (self._asked_at[1], now)
        most_age = REFRESH_SECONDS
        if isinstance(stop, Frozen) and stop.until > self._clock() and not self._find(stop.freeze):
            most_age = 0
        await self.read_unless_within(most_age)

    async def listing(self) -> Listing:
        await self.read_unless_within(0)
        return _sorted(self._all, self._clock())

    async def make(self, new: Freeze) -> Freeze:
        """Store the freeze and return it. If one was made with its `Idempotency-Key`, return that one instead."""

        def add() -> Freeze:
            earlier = next((each for each in self._all if each.idempotency_key == new.idempotency_key), None)
            if new.idempotency_key and earlier:
                _check_is_a_repeat(earlier, new)
                return earlier
            if len(self.known) >= MAX_IN_FORCE:
                raise Fault(Cause.CONFLICT, f"at most {MAX_IN_FORCE} freezes may be in force; end one, or use a glob")
            return new

        return await self._change(add)

    async def lift(self, freeze_id: str, note: str, actor: str) -> Freeze:
        """End a freeze and return it. Raise a Fault if it is unknown or has ended already."""

        def end() -> Freeze:
            now = self._clock()
            freeze = self._find(freeze_id)
            if not freeze:
                raise Fault(Cause.NOT_FOUND, "no freeze has this id")
            if not freeze.is_in_force(now):
                raise _has_ended(freeze)
            return replace(freeze, lifted_at=now, lifted_note=note, lifted_by=actor)

        return await self._change(end)

    def _find(self, freeze_id: str) -> Freeze | None:
        return next((freeze for freeze in self._all if freeze.id == freeze_id), None)

    async def read_unless_within(self, seconds: float) -> None:
        since = asyncio.get_running_loop().time() - seconds
        if self._read_at > since:
            return
        async with self._lock:
            # Those who have waited for the lock together share one reading, however long that took.
            if self._read_at <= since:
                await self._read()

    async def _read(self) -> None:
        began = asyncio.get_running_loop().time()
        version = self._text.partition(" ")[0]
        text = None
        if self._read_at == -math.inf or await self._store.may_have_changed(_KEY, version):
            text = await self._store.quotas.fact_unless(_KEY, version or _NO_VERSION)
        self._adopt(self._text if text is None else text)
        self._read_at = began

    def _adopt(self, text: str) -> None:
        if text != self._text:
            try:
                self._all = _decode(text.partition(" ")[2]) if text else ()
            except msgspec.DecodeError:
                raise StoreError("the list of freezes is damaged") from None
            self._text = text
        now = self._clock()
        self.known = [freeze for freeze in self._all if freeze.is_in_force(now)]

    async def _change(self, change: Callable[[], Freeze]) -> Freeze:
        """Store the freeze that `change` returns. If another process changes the list first, it is asked again."""
        # The lock also keeps a reading that began earlier from putting an older list in place of this one.
        async with self._lock:
            for _ in range(MAX_TRIES):
                await self._read()
                freeze = change()
                if freeze in self._all:
                    return freeze
                others = [each for each in self._all if each.id != freeze.id]
                in_force, ended = _sorted([freeze, *others], self._clock())
                kept = [*in_force, *ended]
                text = f"{secrets.token_hex(8)} {msgspec.json.encode(kept).decode()}"
                expires = max(each.ends for each in kept) + KEEP_SECONDS
                if await self._store.quotas.swap_fact(_KEY, self._text, text, expires):
                    self._adopt(text)
                    return freeze
        raise Fault(Cause.OVERLOADED, "others keep changing the freezes; try again")


def _sorted(freezes: Sequence[Freeze], now: float) -> Listing:
    in_force = [freeze for freeze in freezes if freeze.is_in_force(now)]
    ended = [freeze for freeze in freezes if not freeze.is_in_force(now)]
    ended.sort(key=lambda freeze: freeze.ends, reverse=True)
    return Listing(in_force, ended[:MAX_ENDED])


def _check_is_a_repeat(earlier: Freeze, new: Freeze) -> None:
    is_as_long = math.isclose(earlier.until - earlier.since, new.until - new.since, abs_tol=0.001)
    if earlier.labels != new.labels or not is_as_long:
        raise Fault(Cause.CONFLICT, "this Idempotency-Key was used for a freeze with other `labels` or another `for`")


def _has_ended(freeze: Freeze) -> Fault:
    at = log.timestamp(freeze.ends)
    if not freeze.lifted_at:
        return Fault(Cause.CONFLICT, f"this freeze has already ended: its time was up at {at}")
    problem = f"this freeze has already ended: {freeze.lifted_by or 'an operator'} ended it at {at}"
    if freeze.lifted_note:
        problem += f": {freeze.lifted_note}"
    return Fault(Cause.CONFLICT, problem)
