"""The shared budgets and the ledger: takes holds before a decision is stored, and posts its spend afterwards."""

from collections.abc import Sequence

from runbrake import log, money
from runbrake.bounded import BoundedMap
from runbrake.config.live import Live
from runbrake.config.policy import Budget
from runbrake.core.accounting.budgets import Counter, Level, Slot, period_end
from runbrake.core.accounting.ledger import Account, Posting, day_of
from runbrake.core.state.totals import OTHER_TOOLS
from runbrake.core.transaction import Transaction
from runbrake.store.base import Entry, Hold, Store
from runbrake.store.fold import Fold

POST_BATCH = 200
MAX_LISTED = 10_000
MAX_NAMES_A_DAY = 1000
"""The most names of models and tools that one process adds to a day's ledger. Callers and models choose them."""
SHORTEST_MEMORY = 3600
"""The fewest seconds for which the store remembers that it has taken a posting."""
_NO_LIMIT = 2**62


class Accounting:
    def __init__(self, store: Store, live: Live) -> None:
        self._store = store
        self._live = live
        self._names_by_day: dict[str, set[tuple[str, str]]] = {}
        self._warned: BoundedMap[str, None] = BoundedMap(MAX_LISTED)

    async def levels(self, counters: Sequence[Counter]) -> dict[Counter, Level]:
        """Read how full each counter is, and warn of any that has come near its limit."""
        if not counters:
            return {}
        found = await self._store.levels([counter.key for counter in counters])
        levels = dict(zip(counters, found, strict=True))
        for counter, level in levels.items():
            self._warn_if_near(counter.key, level)
        return levels

    async def reserve(self, trajectory: str, transaction: Transaction) -> bool:
        """Take all of the transaction's holds or none of them, and return whether they were taken."""
        check_at = transaction.now + self._live.config.trajectories.lease
        counters = [_as_enforced(counter) for counter in transaction.levels]
        for key, amount in transaction.holds.items():
            if not await self._store.reserve(Hold(key, trajectory, amount, counters, check_at)):
                await self.release(transaction)
                return False
        return True

    async def release(self, transaction: Transaction) -> None:
        for key in transaction.holds:
            await self._store.release(key)

    async def post(self, trajectory: str, fold: Fold, now: float) -> None:
        """Write the fold's unposted spend to the shared budgets and the ledger."""
        # The store remembers an id for longer than any process would post it, so nothing is posted twice.
        memory = max(self._live.config.trajectories.keep, SHORTEST_MEMORY)
        remember_until = now + memory + SHORTEST_MEMORY
        while fold.unposted:
            batch = fold.unposted[:POST_BATCH]
            entries = [self._entry(posting) for posting in batch if posting.at > now - memory]
            if entries:
                await self._store.post(trajectory, entries, remember_until, self._live.config.ledger.keep)
            del fold.unposted[: len(batch)]

            # This spend may have taken a budget past its `warn_at`, and reading the level gives the warning.
            keys = {key for entry in entries for key in entry.counters}
            await self.levels([Counter(key, 0) for key in keys if self._budget_to_warn_of(key)])

    async def current(self, now: float) -> list[tuple[Slot, Level]]:
        """Return this period's counters of the configured budgets, fullest first."""
        budgets = self._live.config.budgets
        if not budgets:
            return []
        periods = {name: (period_end(budget.per, now), name, budget.per) for name, budget in budgets.items()}

        # A budget that is not split is listed even before anything is spent from it.
        levels = {Slot(*periods[name], {}).key: Level() for name, budget in budgets.items() if not budget.by}
        levels |= await self._store.counters(MAX_LISTED)

        # The store also has the counters of past periods, and of budgets as an earlier config defined them.
        found = []
        for key, level in levels.items():
            slot = Slot.from_key(key)
            is_this_period = periods.get(slot.budget) == (slot.ends, slot.budget, slot.per)
            if is_this_period and slot.by.keys() == set(budgets[slot.budget].by):
                found.append((slot, level))

        def share_used(pair: tuple[Slot, Level]) -> float:
            slot, level = pair
            return level.used / max(1, budgets[slot.budget].cost)

        return sorted(found, key=share_used, reverse=True)

    def _entry(self, posting: Posting) -> Entry:
        day = day_of(posting.at)
        account = posting.account
        if any(posting.spend):
            account = self._with_bounded_names(day, account)
        return Entry(posting.id, day, account.key, posting.spend, posting.budgets, posting.releases)

    def _with_bounded_names(self, day: str, account: Account) -> Account:
        """Return the account, or the catch-all account if the day has too many names already."""
        names = self._names_by_day.setdefault(day, set())
        # The earliest day is dropped, and not the first one seen: a late posting must not push out today's names.
        if len(self._names_by_day) > 2:
            del self._names_by_day[min(self._names_by_day)]

        if len(names) < MAX_NAMES_A_DAY:
            names.add((account.model, account.tool))
        if (account.model, account.tool) in names:
            return account
        if account.model:
            account = account._replace(model=OTHER_TOOLS)
        if account.tool:
            account = account._replace(tool=OTHER_TOOLS)
        return account

    def _budget_to_warn_of(self, key: str) -> Budget | None:
        """Return the counter's budget, if that has a `warn_at` and the counter has had no warning yet."""
        if key in self._warned:
            return None
        budget = self._live.config.budgets.get(Slot.from_key(key).budget)
        if budget and budget.warn_at:
            return budget
        return None

    def _warn_if_near(self, key: str, level: Level) -> None:
        budget = self._budget_to_warn_of(key)
        if not budget or not budget.is_near(level.used):
            return
        self._warned.put(key, None)
        slot = Slot.from_key(key)
        used = money.text(level.used)
        log.warning("budget_warning", budget=slot.budget, by=slot.by, used=used, limit=money.text(budget.cost))


def _as_enforced(counter: Counter) -> Counter:
    """Lift the limit of a budget in shadow mode, which counts holds and refuses none."""
    if counter.shadow:
        return counter._replace(limit=_NO_LIMIT)
    return counter
