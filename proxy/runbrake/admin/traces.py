"""Turns traces on if the `OTEL_*` variables ask for them. Nothing that goes wrong with a trace reaches a request."""

import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager

from runbrake import log
from runbrake.admin.spans import Span, Spans
from runbrake.config.live import Live
from runbrake.core.state import State
from runbrake.core.state.calls import Calls
from runbrake.core.transaction import Transaction

PROTOCOLS = ("http/protobuf", "grpc")
MAX_OPEN = 1000
_OFF = "no traces are sent"


class Traces:
    def __init__(self, spans: Spans, send: Callable[[Span], None], shared: bool) -> None:
        """On a `shared` store, another process ends the trajectories that this one leaves open."""
        self._spans, self._send, self._shared = spans, send, shared
        self._open: dict[str, State] = {}

    def on_decision(self, trajectory: str, before: State, transaction: Transaction) -> None:
        try:
            for span in self._spans.of(trajectory, before, transaction):
                self._send(span)
        except Exception:  # noqa: BLE001
            log.logger.exception("internal_error")
        self._open.pop(trajectory, None)
        if not self._shared and not transaction.state.status.tally:
            self._open[trajectory] = _outline(transaction.state)
            if len(self._open) > MAX_OPEN:
                del self._open[next(iter(self._open))]

    def end_open(self) -> None:
        for trajectory, state in self._open.items():
            for span in self._spans.trace(trajectory, state).ending():
                self._send(span)


def _outline(state: State) -> State:
    """What `Trace.ending` reads, without the history that makes a state large."""
    return State(
        status=state.status,
        calls=Calls(grants=state.calls.grants),
        gate=state.gate,
        shadow=state.shadow,
        earlier=state.totals()._replace(tools={}),
        last_at=state.last_at,
    )


def protocol_in(environment: Mapping[str, str]) -> str | None:
    """None if traces are off. An empty variable is one that is not set."""

    def value(*names: str) -> str:
        return next((found for name in names if (found := environment.get(f"OTEL_{name}", "").strip().lower())), "")

    exporters = {name.strip() for name in value("TRACES_EXPORTER").split(",")} - {""}
    endpoint = value("EXPORTER_OTLP_TRACES_ENDPOINT", "EXPORTER_OTLP_ENDPOINT")
    if value("SDK_DISABLED") == "true" or "none" in exporters or not (exporters or endpoint):
        return None
    protocol = value("EXPORTER_OTLP_TRACES_PROTOCOL", "EXPORTER_OTLP_PROTOCOL") or PROTOCOLS[0]
    if exporters and "otlp" not in exporters:
        log.warning("traces_off", problem="OTEL_TRACES_EXPORTER must be otlp or none", effect=_OFF)
    elif protocol not in PROTOCOLS:
        log.warning("traces_off", problem=f"the OTLP protocol must be {' or '.join(PROTOCOLS)}", effect=_OFF)
    else:
        return protocol
    return None


@asynccontextmanager
async def tracing(live: Live, tenant: str, shared: bool) -> AsyncIterator[Traces | None]:
    exporter = None
    try:
        if protocol := protocol_in(os.environ):
            from runbrake.admin.otlp import Exporter

            exporter = Exporter(protocol)
    except ImportError:
        problem = "the OTEL_* variables ask for traces, and OpenTelemetry is not installed"
        log.warning("traces_off", problem=problem, effect=_OFF, remedy="install runbrake with its extra `otel`")
    except Exception as error:  # noqa: BLE001
        # The message is left out, since it may quote a header.
        problem = f"OpenTelemetry cannot use the OTEL_* variables ({type(error).__name__})"
        log.warning("traces_off", problem=problem, effect=_OFF)
    if not exporter:
        yield None
        return
    traces = Traces(Spans(live, tenant), exporter.send, shared)
    try:
        yield traces
    finally:
        traces.end_open()
        await exporter.close()
