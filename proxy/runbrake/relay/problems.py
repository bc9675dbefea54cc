"""A stop or a fault as an error response, in the shape that the agent's client expects."""

from runbrake.core.events import Stopped
from runbrake.core.faults import Fault
from runbrake.core.state import State
from runbrake.core.views import report
from runbrake.formats.base import Format, Problem
from runbrake.formats.documents import Json
from runbrake.relay import headers
from runbrake.relay.response_writer import ResponseWriter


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


def answer(writer: ResponseWriter, problem: Problem, document: Json, refusal_status: int) -> None:
    if writer.begun:
        writer.abort()
    else:
        writer.json(problem.status or refusal_status, document, headers_for(problem))


async def tell_model_client(writer: ResponseWriter, wire: Format, problem: Problem) -> None:
    writer.stop_keep_alive()
    if writer.begun and writer.error_event:
        await writer.write(writer.error_event(wire.error(problem)))
    else:
        answer(writer, problem, wire.error(problem), wire.stop_status)
