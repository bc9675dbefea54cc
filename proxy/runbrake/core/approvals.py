"""Ties a person's decision to one call: the tool, the exact arguments, and the model request that it answers.

A decision is used up by the grant or the refusal that follows it, so each approval lets one call run.
"""

import json

from runbrake.core import pauses
from runbrake.core.events import ApprovalAsked, Approved, Denied
from runbrake.core.rules import arguments
from runbrake.core.rules.case import Case
from runbrake.core.state import State
from runbrake.core.state.waits import MAX_ASKED
from runbrake.core.types import Call, clean, digest

MAX_CHARACTERS = 2**18
"""The longest arguments that are put to a person. They must see all of them, so a longer call is refused."""
DECISION_SECONDS = 3600
"""How long a decision waits for a client that has left to bring its call again."""


def binding(call: Call, request: str = "") -> str:
    """`request` is empty for a call that is first judged at its endpoint."""
    return digest(request, call.tool, call.arguments, *(call.sent or ()))


def decision_on(case: Case) -> Approved | Denied | None:
    wanted = binding(case.call, case.source.request)
    for decided in case.transaction.state.waits.decided.values():
        if decided.binding == wanted and case.transaction.now < decided.at + DECISION_SECONDS:
            return decided.event
    return None


def is_known(state: State, call: Call) -> bool:
    """Say whether this call at an endpoint has been put to a person, and has not used up their decision."""
    wanted = binding(call)
    bindings = [each.binding for each in state.waits.asked()] + [each.binding for each in state.waits.decided.values()]
    return wanted in bindings


def obstacle_to_asking(case: Case) -> str | None:
    if len(_as_shown(case)) > MAX_CHARACTERS:
        return f"its arguments are longer than the {MAX_CHARACTERS:,} characters that can be shown"
    # The earlier calls of the batch that need approval stand in the trial as granted.
    state = case.transaction.state
    earlier = [key for key, grant in state.calls.grants.items() if grant.event.approval and case.source.key in key]
    if len(state.waits.asked()) + len(earlier) >= MAX_ASKED and not _open_question(case):
        return f"at most {MAX_ASKED} calls may wait for that"
    return None


def question(case: Case, reason: str) -> ApprovalAsked:
    """Return the question that is open about this call, or else a new one."""
    transaction = case.transaction
    return _open_question(case) or ApprovalAsked(
        pauses.new_id(transaction, case.position),
        transaction.now + case.policy.pause.timeout,
        case.call.tool,
        clean(case.source.redact(_as_shown(case))),
        binding(case.call, case.source.request),
        reason,
    )


def _open_question(case: Case) -> ApprovalAsked | None:
    wanted = binding(case.call, case.source.request)
    return next((asked for asked in case.transaction.state.waits.asked() if asked.binding == wanted), None)


def _as_shown(case: Case) -> str:
    """The normal form of arguments may have lost something, such as the first of two values for one key."""
    call = case.call
    return case.source.in_full or "\n".join(call.sent or (call.arguments,))


def values_digest(call: Call) -> str:
    """Return a digest by which an endpoint knows the arguments that were approved in a reply.

    A form or a query has only text, so a number and its digits are the same here.
    """
    texts = call.sent or (call.arguments,)
    return digest(call.tool, *sorted(set(map(_with_numbers_as_text, texts))))


def _with_numbers_as_text(text: str) -> str:
    if arguments.read_object(text) is None:
        return text
    document = json.loads(text.strip() or "{}", parse_int=str, parse_float=_without_trailing_zeros)
    return json.dumps(document, sort_keys=True)


def _without_trailing_zeros(number: str) -> str:
    if "e" in number.lower():
        return number
    return number.rstrip("0").removesuffix(".")
