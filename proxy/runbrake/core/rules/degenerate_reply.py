"""`loops.no_progress` within one reply: what follows when `core.loops.degenerate` finds that it has degenerated."""

from functools import partial

from runbrake.config.policy import Policy
from runbrake.core import stops
from runbrake.core.events import Stopped
from runbrake.core.loops.degenerate import Degeneration, Watch
from runbrake.core.rules import no_progress, shadow
from runbrake.core.transaction import Transaction
from runbrake.core.types import Code, Finding, Outcome


def watch(policy: Policy) -> Watch | None:
    """Return a watch on the replies, if the policy asks for one. It does so in shadow mode too."""
    configured = policy.as_configured
    if not is_enforced(configured):
        return None
    return Watch(configured.loops.no_progress)


def is_enforced(policy: Policy) -> bool:
    return no_progress.guards_replies(policy)


def check_text(policy: Policy, text: str) -> Finding | None:
    """Return a notice for a reply that has come whole. It is paid for, and its model may yet recover."""
    if not is_enforced(policy):
        return None
    watching = Watch(policy.loops.no_progress)
    watching.add("text", text)
    found = watching.found
    if not found:
        return None
    return Finding("notice", Code.NO_PROGRESS, found.reason, found.limit, found.used)


def stop(transaction: Transaction, policy: Policy, found: Degeneration) -> Stopped | None:
    """Record the stop for a stream, and return it. In shadow mode, only record that there would have been one."""
    return shadow.decide(transaction, policy, partial(_stop, found=found)).enforced


def _stop(transaction: Transaction, policy: Policy, found: Degeneration) -> Stopped | None:
    if not is_enforced(policy):
        return None
    return stops.stop(transaction, Stopped(Outcome.NO_PROGRESS, found.limit, found.used, found.reason))
