"""What an operator can do to a trajectory: stop it, resume it, and say whether it really succeeded."""

from collections.abc import Callable
from typing import Any

from runbrake.core import stops
from runbrake.core.events import Graded, Resumed
from runbrake.core.faults import Cause, Fault
from runbrake.core.state import State
from runbrake.core.transaction import Transaction
from runbrake.core.types import excerpt

_ALIASES = {"reason": "note", "correct": "success"}
_KEYS = {"stop": {"note"}, "resume": {"note"}, "verdict": {"success", "note"}}


def no_such_trajectory() -> Fault:
    return Fault(Cause.NOT_FOUND, "no trajectory has this id")


def _read_body(action: str, body: object) -> dict[str, Any]:
    """Return the body's fields under their usual names. Raise Fault if the action does not take them."""
    keys = " and ".join(f"`{key}`" for key in sorted(_KEYS[action]))
    usage = f"the body of `{action}` is a JSON object that takes {keys}; a note is text"
    if not isinstance(body, dict):
        raise Fault(Cause.BAD_REQUEST, usage)

    fields: dict[Any, Any] = {_ALIASES.get(key, key): value for key, value in body.items()}
    if fields.keys() - _KEYS[action] or not isinstance(fields.get("note", ""), str):
        raise Fault(Cause.BAD_REQUEST, usage)
    if action == "verdict" and not isinstance(fields.get("success"), bool):
        raise Fault(Cause.BAD_REQUEST, 'a verdict is {"success": true} or {"success": false}')
    return fields


def decision(action: str, body: object) -> Callable[[Transaction], dict[str, object]]:
    """Check an action's JSON body, and return the decision that carries the action out.

    The decision returns what the answer says beside the trajectory.
    """
    fields = _read_body(action, body)
    note = excerpt(fields.get("note", ""))

    def decide(transaction: Transaction) -> dict[str, object]:
        if not transaction.state.exists:
            raise no_such_trajectory()
        if action == "stop":
            stops.kill(transaction, note)
        elif action == "verdict":
            transaction.add(Graded(fields["success"], note))
        elif transaction.state.status.stop:
            remarks = _on_guardrails(transaction.state)
            transaction.add(Resumed(note))
            return remarks
        else:
            raise Fault(Cause.CONFLICT, "this trajectory is not stopped")
        return {}

    return decide


def _on_guardrails(state: State) -> dict[str, object]:
    """Say what a resume does not give back."""
    stop = state.status.stop
    if stop and stop.guardrail:
        notice = (
            f"no resume raises a guardrail: {stop.guardrail!r} keeps its counts, so unless it has been raised in the "
            "config, it stops the trajectory again"
        )
        return {"notice": notice, "guardrail": stop.guardrail}
    names = [repr(name) for name, limits in state.guarding.stored.items() if not limits.shadow]
    if names:
        return {"notice": f"no resume raises a guardrail, so the counts of {', '.join(names)} stand"}
    return {}
