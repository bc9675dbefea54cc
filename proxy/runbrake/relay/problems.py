"""A stop or a fault as an error response, in the shape that the agent's client expects."""

from runbrake.core import report
from runbrake.core.events import Stopped
from runbrake.core.faults import Fault
from runbrake.core.state import State
from runbrake.relay import headers
from runbrake.relay.outlet import Outlet
from runbrake.wire.base import Format, Problem
from runbrake.wire.documents import Json


def of_stop(trajectory: str, state: State, stop: Stopped) -> Problem:
    message = report.stop_message(trajectory, state, stop)
    return Problem(message, "budget_exceeded", None, report.ending(trajectory, state, stop))


def of_fault(trajectory: str, fault: Fault) -> Problem:
    cause = fault.cause
    return Problem(
        str(fault), cause.code, cause.status, {"trajectory": trajectory, "error": cause.code, "fault": cause.whose}
    )


def headers_for(problem: Problem) -> dict[str, str]:
    retryable = (problem.status or 0) > 500
    told = {"x-should-retry": "true" if retryable else "false"}
    if problem.status == 503:
        told["Retry-After"] = "1"
    if outcome := problem.details.get("outcome"):
        told[headers.OUTCOME] = str(outcome)
    return told


def answer(outlet: Outlet, problem: Problem, document: Json, refusal_status: int) -> None:
    if outlet.begun:
        outlet.abort()
    else:
        outlet.json(problem.status or refusal_status, document, headers_for(problem))


async def tell_model_client(outlet: Outlet, wire: Format, problem: Problem) -> None:
    outlet.stop_keep_alive()
    if outlet.begun and outlet.error_event:
        await outlet.write(outlet.error_event(wire.error(problem)))
    else:
        answer(outlet, problem, wire.error(problem), wire.stop_status)
