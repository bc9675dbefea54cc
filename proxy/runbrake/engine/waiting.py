"""The decisions of a request that waits for a person, whether to a model or to a tool endpoint."""

from collections.abc import Callable

from runbrake.config.policy import Policy
from runbrake.core.events import PauseLifted
from runbrake.core.rules import duration, frozen, registry
from runbrake.core.transaction import MustAsk, Transaction
from runbrake.engine.results import MustWaitForPerson, WaitIsOver


def for_a_person(transaction: Transaction, policy: Policy, ask: MustAsk) -> MustWaitForPerson:
    pending = transaction.state.waits.pending
    ends = [pending[each].event.until - transaction.now for each in ask.pendings if each in pending]
    # The process of an earlier try may have died, which shows when its lease runs out.
    flights = transaction.state.money.flights
    ends += [flights[each].event.lease for each in ask.pendings if each in flights]
    # A guardrail's clock does not stand still.
    of_a_guardrail = duration.seconds_left(transaction, policy, of_guardrails=True)
    if of_a_guardrail is not None:
        ends.append(of_a_guardrail)
    return MustWaitForPerson(ask.pendings, min(ends))


def check(
    transaction: Transaction, open_policy: Callable[[Transaction], Policy], pendings: tuple[str, ...]
) -> MustWaitForPerson | WaitIsOver:
    """Find out whether the request must go on waiting. This reads nothing of the request, so it costs little."""
    policy = open_policy(transaction)
    frozen.lift_if_over(transaction)
    if not policy.rulebook.asks_approval and not transaction.enforces_shadow:
        for asked in transaction.state.waits.asked():
            if asked.pending in pendings:
                transaction.add(PauseLifted(asked.pending))
    state = transaction.state
    is_undecided = any(each in state.waits.pending or each in state.money.flights for each in pendings)
    if is_undecided and not registry.check_other_request(transaction, policy):
        return for_a_person(transaction, policy, MustAsk(pendings))
    return WaitIsOver(policy)
