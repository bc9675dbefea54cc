"""The shared budgets and the ledger: takes holds before a decision is stored, and posts its spend afterwards."""

from collections.abc import Sequence

from runbrake.config.live import Live
from runbrake.core.accounting.budgets import Counter, Level
from runbrake.core.accounting.ledger import Account, Need, Posting, day_of
from runbrake.core.state.totals import OTHER_TOOLS
from runbrake.core.transaction import Transaction
from runbrake.store.base import Store
from runbrake.store.books import Entry, Hold
from runbrake.store.fold import Fold
from runbrake.store.quotas import QuotaEntry, QuotaHold
from runbrake.store.standings import Standings

POST_BATCH = 200
MAX_NAMES_A_DAY = 1000
"""The most names of models and tools that one process adds to a day's ledger. Callers and models choose them."""
SHORTEST_MEMORY = 3600
"""The fewest seconds for which the store remembers that it has taken a posting."""
_NO_LIMIT = 2**62


class Accounting:
    def __init__(self, store: Store, live: Live, standings: Standings) -> None:
        self._store = store
        self._live = live
        self._standings = standings
        self._names_by_day: dict[str, set[tuple[str, str]]] = {}

    async def levels(self, counters: Sequence[Counter], now: float) -> dict[Counter, Level]:
        """Read how full each counter is, and return it with its limit raised by what it has been granted."""
        if not counters:
            return {}
        await self._standings.note_loads()
        await self._standings.note_overrides(counters, now)

        levels = dict.fromkeys(counters, Level())
        plain, quotas = _by_kind(counters)
        if plain:
            levels.update(zip(plain, await self._store.books.levels([counter.key for counter in plain]), strict=True))
        if quotas:
            found = await self._store.quotas.levels([counter.slot.counter for counter in quotas], now)
            levels.update(zip(quotas, found, strict=True))

        raised = {}
        for counter, level in levels.items():
            limit = counter.limit + level.granted
            await self._standings.note_level(counter.slot, level, limit, now)
            raised[counter._replace(limit=limit)] = level
        return raised

    def levels_without_store(self, counters: Sequence[Counter], now: float) -> dict[Counter, Level]:
        """Take the counters to be empty, since they cannot be read."""
        return dict.fromkeys(counters, Level())

    async def reserve(self, trajectory: str, transaction: Transaction) -> bool:
        """Take all of the transaction's holds or none of them, and return whether they were taken."""
        for need in transaction.holds:
            if not await self._reserve(trajectory, transaction, need):
                await self.release(transaction)
                return False
        return True

    async def _reserve(self, trajectory: str, transaction: Transaction, need: Need) -> bool:
        check_at = transaction.now + self._live.config.trajectories.lease
        plain, quotas = _counters_for(need, transaction)
        if quotas:
            limits = [(counter.slot, _limit(counter, transaction)) for counter in quotas]
            hold = QuotaHold(need.key, trajectory, need.amount, limits, check_at)
            if not await self._store.quotas.reserve(hold, transaction.now):
                return False
        if not plain:
            return True
        counters = [counter._replace(limit=_limit(counter, transaction)) for counter in plain]
        return await self._store.books.reserve(Hold(need.key, trajectory, need.amount, counters, check_at))

    async def release(self, transaction: Transaction) -> None:
        for need in transaction.holds:
            plain, quotas = _counters_for(need, transaction)
            if plain:
                await self._store.books.release(need.key)
            if quotas:
                await self._store.quotas.release(need.key)

    async def post(self, trajectory: str, fold: Fold, now: float) -> None:
        """Write the fold's unposted spend to the shared budgets and the ledger."""
        # The store remembers an id for longer than any process would post it, so nothing is posted twice.
        memory = max(self._live.config.trajectories.keep, SHORTEST_MEMORY)
        remember_until = now + memory + SHORTEST_MEMORY
        keep = self._live.config.ledger.keep
        while fold.unposted:
            batch = fold.unposted[:POST_BATCH]
            pairs = [(posting, self._entry(posting)) for posting in batch if posting.at > now - memory]
            entries = [entry for _, entry in pairs if any(entry.spend) or entry.counters]
            if entries:
                await self._store.books.post(trajectory, entries, remember_until, keep)
            of_quotas = [_quota_entry(posting, entry) for posting, entry in pairs if posting.quotas or posting.user]
            if of_quotas:
                await self._store.quotas.post(trajectory, of_quotas, now, remember_until, keep)
            del fold.unposted[: len(batch)]
            await self._standings.note_spend([posting for posting, _ in pairs], now)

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


def _by_kind(counters: Sequence[Counter]) -> tuple[list[Counter], list[Counter]]:
    """Return the plain counters, and the quotas."""
    return [each for each in counters if not each.is_quota], [each for each in counters if each.is_quota]


def _counters_for(need: Need, transaction: Transaction) -> tuple[list[Counter], list[Counter]]:
    return _by_kind([counter for counter in transaction.levels if counter.key in need.counters])


def _limit(counter: Counter, transaction: Transaction) -> int:
    # A budget in shadow mode counts holds, and refuses none.
    if counter.shadow:
        return _NO_LIMIT
    return counter.limit + transaction.given_back.get(counter, 0)


def _quota_entry(posting: Posting, entry: Entry) -> QuotaEntry:
    account = ""
    if posting.user and any(posting.spend):
        account = Account.from_key(entry.account).key_for(posting.user)
    # The id is not the posting's own, which an older release may have taken without knowing of this part.
    return QuotaEntry(
        f"quota {posting.id}", posting.releases, posting.amount, posting.quotas, entry.day, account, posting.spend
    )
