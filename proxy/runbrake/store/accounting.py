"""The shared budgets and the ledger: takes holds before a decision is stored, and posts its spend afterwards."""

from collections.abc import Sequence

from runbrake import log, money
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
"""Of models and tools that one process adds to the ledger. Callers and models choose them."""
SHORTEST_MEMORY = 3600
_NO_LIMIT = 2**62


class Accounting:
    def __init__(self, store: Store, live: Live) -> None:
        self._store = store
        self._live = live
        self._names: dict[str, set[tuple[str, str]]] = {}
        self._warned: dict[str, None] = {}

    async def levels(self, counters: Sequence[Counter]) -> dict[Counter, Level]:
        if not counters:
            return {}
        levels = dict(zip(counters, await self._store.levels([counter.key for counter in counters]), strict=True))
        for counter, level in levels.items():
            self._warn(counter.key, level)
        return levels

    async def reserve(self, trajectory: str, transaction: Transaction) -> bool:
        """All of the draft's holds, or none."""
        check_at = transaction.now + self._live.config.trajectories.lease
        counters = [each._replace(limit=_NO_LIMIT) if each.shadow else each for each in transaction.levels]
        for key, amount in transaction.holds.items():
            if not await self._store.reserve(Hold(key, trajectory, amount, counters, check_at)):
                await self.release(transaction)
                return False
        return True

    async def release(self, transaction: Transaction) -> None:
        for key in transaction.holds:
            await self._store.release(key)

    async def post(self, trajectory: str, fold: Fold, now: float) -> None:
        # The books remember an id for longer than any process would post it, so nothing is posted twice.
        memory = max(self._live.config.trajectories.keep, SHORTEST_MEMORY)
        while batch := fold.unposted[:POST_BATCH]:
            if entries := [self._entry(posting) for posting in batch if posting.at > now - memory]:
                await self._store.post(
                    trajectory, entries, now + memory + SHORTEST_MEMORY, self._live.config.ledger.keep
                )
            del fold.unposted[: len(batch)]
            if watched := [key for key in {key for entry in entries for key in entry.counters} if self._watched(key)]:
                await self.levels([Counter(key, 0) for key in watched])

    def _entry(self, posting: Posting) -> Entry:
        day = day_of(posting.at)
        account = self._bounded(day, posting.account) if any(posting.spend) else posting.account
        return Entry(posting.id, day, account.key, posting.spend, posting.budgets, posting.releases)

    def _bounded(self, day: str, account: Account) -> Account:
        names = self._names.setdefault(day, set())
        if len(self._names) > 2:
            del self._names[min(self._names)]
        if len(names) < MAX_NAMES_A_DAY:
            names.add((account.model, account.tool))
        if (account.model, account.tool) in names:
            return account
        return account._replace(model=account.model and OTHER_TOOLS, tool=account.tool and OTHER_TOOLS)

    def _watched(self, key: str) -> Budget | None:
        """The counter's budget, if it is still to get a warning."""
        budget = None if key in self._warned else self._live.config.budgets.get(Slot.from_key(key).budget)
        return budget if budget and budget.warn_at else None

    def _warn(self, key: str, level: Level) -> None:
        if not (budget := self._watched(key)) or not budget.is_near(level.used):
            return
        self._warned[key] = None
        if len(self._warned) > MAX_LISTED:
            del self._warned[next(iter(self._warned))]
        slot = Slot.from_key(key)
        log.warning(
            "budget_warning", budget=slot.budget, by=slot.by, used=money.text(level.used), limit=money.text(budget.cost)
        )

    async def current(self, now: float) -> list[tuple[Slot, Level]]:
        """This period's counters of the configured budgets, fullest first."""
        budgets = self._live.config.budgets
        if not budgets:
            return []
        periods = {name: (period_end(budget.per, now), name, budget.per) for name, budget in budgets.items()}
        levels = {Slot(*periods[name], {}).key: Level() for name, budget in budgets.items() if not budget.by}
        levels |= await self._store.counters(MAX_LISTED)
        slots = [(Slot.from_key(key), level) for key, level in levels.items()]
        live = [
            (slot, level)
            for slot, level in slots
            if periods.get(slot.budget) == slot[:3] and slot.by.keys() == set(budgets[slot.budget].by)
        ]
        return sorted(live, key=lambda pair: -pair[1].used / max(1, budgets[pair[0].budget].cost))
