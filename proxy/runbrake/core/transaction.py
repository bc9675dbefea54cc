"""A decision that is being made: the events that it has added so far, and the state after them."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from runbrake.core.accounting import ledger
from runbrake.core.accounting.budgets import Counter, Level, Slot
from runbrake.core.ancestry import NO_ANCESTRY, Ancestry
from runbrake.core.events import Event, GrantsReleased
from runbrake.core.freezes import Freeze
from runbrake.core.state import State

NO_BUDGETS: Mapping[Counter, Level] = MappingProxyType({})


class MustWait:
    """A decision's result when the request would fit, but for what calls in flight may still spend."""


class MustAsk(NamedTuple):
    """A decision's result when the request must wait until a person has decided on each of these.

    In place of a question, one may be the step that an earlier try of the request took after such a wait.
    """

    pendings: tuple[str, ...]


class Transaction:
    """Its events are stored together or not at all. The state that it starts from is never changed."""

    def __init__(
        self,
        state: State,
        now: float,
        levels: Mapping[Counter, Level] = NO_BUDGETS,
        may_lapse: bool = True,
        ancestry: Ancestry = NO_ANCESTRY,
    ) -> None:
        self.state = state
        self.now = now
        self.levels = levels
        """The shared budgets that apply to the request, and how full each is."""
        self.may_lapse = may_lapse
        """Whether a lease that has run out shows that its process is dead. After a store's outage it does not."""
        self.ancestry = ancestry
        self.freezes: Sequence[Freeze] = ()
        """Those of the tenant, whatever their labels."""
        self.enforces_shadow = False
        """Whether the entries of `rules` in shadow mode act too, as they do in shadow mode's trial and offline."""
        self.ignores_holds = False
        """Whether the tree's ceilings leave out what is held, in a trial that finds out what a waiter needs."""
        self.revision = ""
        """The revision of the config that the decision follows."""
        self.events: list[Event] = []
        self.holds: list[ledger.Need] = []
        """What must be taken from the shared budgets before the events are stored."""
        self.given_back: dict[Counter, int] = {}
        """What the holds may take beyond each limit, since the postings return as much."""
        self.postings: list[ledger.Posting] = []
        """What must be written to the shared budgets and the ledger afterwards."""

    @property
    def budget_keys(self) -> tuple[str, ...]:
        """The plain counters, which every call spends from."""
        return tuple(counter.key for counter in self.levels if not counter.is_quota)

    def quota_keys(self, tool: str | None = None) -> tuple[str, ...]:
        """Return the quotas that a call of this tool spends from, or without a tool those of a model call."""
        quotas = [counter for counter in self.levels if counter.is_quota]
        return tuple(each.key for each in quotas if not each.tools or (tool is not None and each.names(tool)))

    def unread_budget(self) -> Slot | None:
        """Return an enforced counter that the events spend from, although nobody knows whether it has room."""
        for counter, level in self.levels.items():
            if level.is_unread and not counter.shadow and any(counter.key in need.counters for need in self.holds):
                return counter.slot
        return None

    def add(self, event: Event) -> None:
        if isinstance(event, ledger.POSTED):
            postings = list(ledger.postings(self.state, event, self.now))
            self.postings += postings
            if isinstance(event, GrantsReleased) and event.refused:
                self._make_room(postings)
        if not self.events:
            self.state = self.state.fork()
        self.state.apply(event, self.now)
        self.events.append(event)

        if self.levels:
            for need in ledger.needs(event):
                self._hold(need)

    def _make_room(self, postings: list[ledger.Posting]) -> None:
        """Let a call that is judged anew at its endpoint use the room that its first grant gives back."""
        levels = dict(self.levels)
        for counter, level in self.levels.items():
            change = sum(posting.change_to(counter.slot, self.now) for posting in postings)
            if change < 0:
                self.given_back[counter] = self.given_back.get(counter, 0) - change
                levels[counter] = level.plus(change)
        self.levels = levels

    def _hold(self, need: ledger.Need) -> None:
        self.holds.append(need)
        # Later calls of the same batch must find this one spent, or they would wait for it.
        levels = dict(self.levels)
        for counter, level in self.levels.items():
            if counter.key in need.counters:
                levels[counter] = level.plus(need.amount)
        self.levels = levels

    def trial(self) -> "Transaction":
        """Return a transaction that starts where this one stands, and whose events are not stored."""
        trial = Transaction(self.state, self.now, self.levels, self.may_lapse, self.ancestry)
        trial.enforces_shadow = self.enforces_shadow
        trial.ignores_holds = self.ignores_holds
        trial.freezes = self.freezes
        return trial
