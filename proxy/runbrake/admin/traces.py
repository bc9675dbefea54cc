"""Turns traces on if the `OTEL_*` variables ask for them. Nothing that goes wrong with a trace reaches a request."""

import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from runbrake import log
from runbrake.admin.spans import Span, Spans
from runbrake.bounded import BoundedMap
from runbrake.config.live import Live
from runbrake.core.state import State
from runbrake.core.state.calls import Calls
from runbrake.core.transaction import Transaction

if TYPE_CHECKING:
    from runbrake.admin.otlp import Exporter

PROTOCOLS = ("http/protobuf", "grpc")
MAX_OPEN = 1000
_OFF = "no traces are sent"


class Traces:
    def __init__(self, spans: Spans, send: Callable[[Span], None], shared: bool) -> None:
        """On a `shared` store, another process ends the trajectories that this one leaves open."""
        self._spans = spans
        self._send = send
        self._shared = shared
        self._open: BoundedMap[str, State] = BoundedMap(MAX_OPEN)

    def on_decision(self, trajectory: str, before: State, transaction: Transaction) -> None:
        try:
            for span in self._spans.of(trajectory, before, transaction):
                self._send(span)
        except Exception:  # noqa: BLE001
            log.logger.exception("internal_error")

        if self._shared or transaction.state.status.tally:
            self._open.pop(trajectory, None)
        else:
            self._open.put(trajectory, _outline(transaction.state))

    def end_open(self) -> None:
        """Send a root for each trajectory that is still open as the process exits."""
        for trajectory, state in self._open.items():
            for span in self._spans.trace(trajectory, state).ending():
                self._send(span)


def _outline(state: State) -> State:
    """Return only what `Trace.ending` reads, without the history that makes a state large."""
    return State(
        status=state.status,
        calls=Calls(grants=state.calls.grants),
        gate=state.gate,
        shadow=state.shadow,
        earlier=state.totals()._replace(tools={}),
        last_at=state.last_at,
    )


def protocol_in(environment: Mapping[str, str]) -> str | None:
    """Return the OTLP protocol that the variables ask for, or None if traces are off."""

    def value(*names: str) -> str:
        """Return the first of these variables that is set. An empty one counts as not set."""
        for name in names:
            found = environment.get(f"OTEL_{name}", "").strip().lower()
            if found:
                return found
        return ""

    exporters = {name.strip() for name in value("TRACES_EXPORTER").split(",")} - {""}
    endpoint = value("EXPORTER_OTLP_TRACES_ENDPOINT", "EXPORTER_OTLP_ENDPOINT")
    if value("SDK_DISABLED") == "true" or "none" in exporters or not (exporters or endpoint):
        return None
    protocol = value("EXPORTER_OTLP_TRACES_PROTOCOL", "EXPORTER_OTLP_PROTOCOL") or PROTOCOLS[0]
    if exporters and "otlp" not in exporters:
        log.warning("traces_off", problem="OTEL_TRACES_EXPORTER must be otlp or none", effect=_OFF)
        return None
    if protocol not in PROTOCOLS:
        log.warning("traces_off", problem=f"the OTLP protocol must be {' or '.join(PROTOCOLS)}", effect=_OFF)
        return None
    return protocol


def _start_exporter() -> "Exporter | None":
    """Return None if traces are off, or cannot be turned on. The log then says why."""
    try:
        protocol = protocol_in(os.environ)
        if protocol:
            from runbrake.admin.otlp import Exporter

            return Exporter(protocol)
    except ImportError:
        problem = "the OTEL_* variables ask for traces, and OpenTelemetry is not installed"
        log.warning("traces_off", problem=problem, effect=_OFF, remedy="install runbrake with its extra `otel`")
    except Exception as error:  # noqa: BLE001
        # The message is left out, since it may quote a header.
        problem = f"OpenTelemetry cannot use the OTEL_* variables ({type(error).__name__})"
        log.warning("traces_off", problem=problem, effect=_OFF)
    return None


@asynccontextmanager
async def tracing(live: Live, tenant: str, shared: bool) -> AsyncIterator[Traces | None]:
    """Send traces during the block, if they are on."""
    exporter = _start_exporter()
    if not exporter:
        yield None
        return
    traces = Traces(Spans(live, tenant), exporter.send, shared)
    try:
        yield traces
    finally:
        traces.end_open()
        await exporter.close()
