"""A decision that is being made: the events that it has added so far, and the state after them."""

from collections.abc import Mapping
from types import MappingProxyType

from runbrake.core.accounting import ledger
from runbrake.core.accounting.budgets import Counter, Level
from runbrake.core.ancestry import NO_ANCESTRY, Ancestry
from runbrake.core.events import Event
from runbrake.core.state import State

NO_BUDGETS: Mapping[Counter, Level] = MappingProxyType({})


class MustWait:
    """A decision's result when the request would fit, but for what calls in flight may still spend."""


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
        self.enforces_shadow = False
        """Whether the entries of `rules` in shadow mode act too, as they do in shadow mode's trial and offline."""
        self.revision = ""
        """The revision of the config that the decision follows."""
        self.events: list[Event] = []
        self.holds: dict[str, int] = {}
        """What must be taken from the shared budgets before the events are stored."""
        self.postings: list[ledger.Posting] = []
        """What must be written to the shared budgets and the ledger afterwards."""

    @property
    def budget_keys(self) -> tuple[str, ...]:
        return tuple(counter.key for counter in self.levels)

    def add(self, event: Event) -> None:
        if isinstance(event, ledger.POSTED):
            self.postings += ledger.postings(self.state, event, self.now)
        if not self.events:
            self.state = self.state.fork()
        self.state.apply(event, self.now)
        self.events.append(event)

        hold = ledger.hold(event)
        if hold:
            key, amount = hold
            self.holds[key] = amount
            # Later calls of the same batch must find this one spent, or they would wait for it.
            self.levels = {counter: Level(used + amount, held) for counter, (used, held) in self.levels.items()}

    def trial(self) -> "Transaction":
        """Return a transaction that starts where this one stands, and whose events are not stored."""
        trial = Transaction(self.state, self.now, self.levels, self.may_lapse, self.ancestry)
        trial.enforces_shadow = self.enforces_shadow
        return trial
