"""A call at a tool endpoint: it claims the grant that it already has, or is judged here."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from runbrake.config.policy import Policy
from runbrake.core import calls, limits
from runbrake.core.events import CallClaimed, CallGranted, CallSettled, Stopped
from runbrake.core.state import Draft, State
from runbrake.core.terms import Call


class Result(NamedTuple):
    text: str = ""
    cost: int | None = None
    """What the tool says that the call cost."""
    failed: bool = False
    paused: bool = False


def admit(draft: Draft, policy: Policy, call: Call, source: calls.Source, resumes: bool) -> calls.Verdict | Stopped:
    """`resumes` says that the call comes again with input that the tool asked for."""
    if stop := limits.for_any_request(policy.limits, draft.state, draft.now):
        return limits.stop(draft, stop)
    if key := next(_claimable(draft.state, call, resumes), None):
        draft.add(CallClaimed(key))
        return calls.Verdict(key)
    verdicts = calls.judge(draft, policy, [call], source)
    return verdicts if isinstance(verdicts, Stopped) else verdicts[0]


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


def settle(draft: Draft, policy: Policy, call: Call, key: str, result: Result) -> None:
    grant = draft.state.grants.get(key)
    if not grant or grant.status != "running":
        return
    most = policy.tool(call.tool).cost_per_call
    draft.add(
        CallSettled(
            key,
            call.tool,
            call.fingerprint,
            correction=0 if result.cost is None else result.cost - grant.cost,
            too_dear=result.cost if result.cost and most is not None and result.cost > most else 0,
            result=result.text,
            failed=result.failed,
            paused=result.paused,
        )
    )
