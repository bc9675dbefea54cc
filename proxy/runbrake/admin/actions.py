"""What an operator can do to a trajectory: stop it, resume it, and say whether it really succeeded."""

from collections.abc import Callable

from runbrake.core import stops
from runbrake.core.events import Graded, Resumed
from runbrake.core.faults import Cause, Fault
from runbrake.core.transaction import Transaction
from runbrake.core.types import excerpt

_ALSO = {"reason": "note", "correct": "success"}
_KEYS = {"stop": {"note"}, "resume": {"note"}, "verdict": {"success", "note"}}


def no_such_trajectory() -> Fault:
    return Fault(Cause.NOT_FOUND, "no trajectory has this id")


def decision(action: str, given: object) -> Callable[[Transaction], None]:
    if isinstance(given, dict):
        given = {_ALSO.get(key, key): value for key, value in given.items()}
    if not isinstance(given, dict) or given.keys() - _KEYS[action] or not isinstance(given.get("note", ""), str):
        keys = " and ".join(f"`{key}`" for key in sorted(_KEYS[action]))
        raise Fault(Cause.BAD_REQUEST, f"the body of `{action}` is a JSON object that takes {keys}; a note is text")
    if action == "verdict" and not isinstance(given.get("success"), bool):
        raise Fault(Cause.BAD_REQUEST, 'a verdict is {"success": true} or {"success": false}')
    note = excerpt(given.get("note", ""))

    def decide(transaction: Transaction) -> None:
        if transaction.state.status.policy is None:
            raise no_such_trajectory()
        if action == "stop":
            stops.kill(transaction, note)
        elif action == "verdict":
            transaction.add(Graded(given["success"], note))
        elif transaction.state.status.stop:
            transaction.add(Resumed(note))
        else:
            raise Fault(Cause.CONFLICT, "this trajectory is not stopped")

    return decide
