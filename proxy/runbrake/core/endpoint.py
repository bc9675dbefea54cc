"""A call at a tool endpoint: it claims the grant that it already has, or is judged here."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from runbrake.config.policy import Policy
from runbrake.core import calls, limits
from runbrake.core.accounting import ceilings
from runbrake.core.events import CallClaimed, CallGranted, CallSettled, GrantsReleased, Stopped
from runbrake.core.loops.sketches import ResultSketch
from runbrake.core.rules import retries
from runbrake.core.state import State
from runbrake.core.transaction import MustWait, Transaction
from runbrake.core.types import Call, Outcome

MAX_BOUNCES = 4


class Result(NamedTuple):
    text: str = ""
    cost: int | None = None
    """What the tool says that the call cost."""
    failed: bool = False
    paused: bool = False
    bounced: bool = False
    """The server did not run it, and asked for it again: elsewhere, or with new credentials."""
    sketch: ResultSketch | None = None
    cause: str = ""
    retry_after: float | None = None


def admit(
    transaction: Transaction, policy: Policy, call: Call, source: calls.Source, resumes: bool
) -> calls.Verdict | Stopped | MustWait:
    """`resumes` says that the call comes again with input that the tool asked for."""
    stop = limits.for_any_request(policy.limits, transaction.state, transaction.now)
    key = next(_claimable(transaction.state, call, resumes), None)
    if key and not stop and retries.for_a_tool(policy.limits, transaction, call):
        transaction.add(GrantsReleased([key], refused=True))
    elif key and not (
        stop and stop.outcome in (Outcome.TIME_LIMIT, Outcome.KILLED)
    ):  # a call that was admitted before a stop finishes
        transaction.add(CallClaimed(key))
        return calls.Verdict(key)
    if stop := stop or ceilings.spent_shared_budget(transaction):
        return limits.stop(transaction, stop)
    limits.lift(transaction)
    verdicts = calls.judge(transaction, policy, [call], source)
    return verdicts[0] if isinstance(verdicts, list) else verdicts


def withdraw(transaction: Transaction, key: str, claimed: bool) -> None:
    """Undoes an admission that may or may not have been stored, and whose call never left."""
    transaction.add(CallClaimed(key, withdrawn=True) if claimed else GrantsReleased([key]))


def has_grant_for(state: State, call: Call, resumes: bool) -> bool:
    return any(_claimable(state, call, resumes))


def _claimable(state: State, call: Call, resumes: bool) -> Iterator[str]:
    """Grants that the call could claim, best first."""
    tool, fingerprint = call.tool, call.fingerprint
    tests: list[tuple[str, Callable[[CallGranted], bool]]] = [
        ("paused", lambda granted: resumes and granted.fingerprint == fingerprint),
        ("waiting", lambda granted: bool(call.id) and granted.call_id == calls.call_key(call.id)),
        ("waiting", lambda granted: granted.fingerprint == fingerprint),
        ("waiting", lambda _: True),  # an HTTP body is not the model's arguments
    ]
    for status, fits in tests:
        for key, grant in state.grants.items():
            if grant.status == status and grant.event.tool == tool and fits(grant.event):
                yield key


def settle(transaction: Transaction, policy: Policy, call: Call, key: str, result: Result) -> None:
    grant = transaction.state.grants.get(key)
    if not grant or grant.status != "running":
        return
    if result.bounced and grant.rounds < MAX_BOUNCES:
        transaction.add(CallClaimed(key, withdrawn=True))
        return
    most = policy.tool(call.tool).cost_per_call
    ceilings.charge(
        transaction,
        policy.limits,
        CallSettled(
            key,
            call.tool,
            call.fingerprint,
            correction=0 if result.cost is None else result.cost - grant.cost,
            reported=result.cost is not None,
            too_dear=result.cost if result.cost and most is not None and result.cost > most else 0,
            result=result.text,
            failed=result.failed,
            paused=result.paused,
            sketch=result.sketch,
            cause=result.cause,
            retry_after=result.retry_after,
        ),
    )
