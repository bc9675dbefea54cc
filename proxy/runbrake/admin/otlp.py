"""Sends spans through the OpenTelemetry SDK, from a thread of its own. It is imported only when traces are on."""

import asyncio
import logging
import re
import threading
import time

from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_VERSION, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import NonRecordingSpan, SpanContext, SpanKind, StatusCode, TraceFlags, set_span_in_context

from runbrake import __version__, log
from runbrake.admin.spans import Span

FLUSH_SECONDS = 1
WARN_EVERY_SECONDS = 60
_HEADER_PARSER = "opentelemetry.util.re"
_USER_IN_A_URL = re.compile(r"[^\s/]+@")


class _GivenIds(IdGenerator):
    """Hands the SDK the ids that were last set here, since it has no other way to be given a span's ids."""

    trace_id = 0
    span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class _Warnings(logging.Handler):
    """Puts the SDK's complaints in runbrake's log: each kind once a minute, and without credentials."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._quiet_until: dict[tuple[str, int], float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        kind = (record.name, record.lineno)
        now = time.monotonic()
        if now < self._quiet_until.get(kind, 0):
            return
        self._quiet_until[kind] = now + WARN_EVERY_SECONDS

        # The header parser's own message quotes the header.
        if record.name == _HEADER_PARSER:
            log.warning("traces_warning", warning="an OTLP header is not a URL-encoded NAME=VALUE, and is left out")
        else:
            log.warning("traces_warning", warning=_USER_IN_A_URL.sub("", record.getMessage()))


def _exporter_for(protocol: str) -> SpanExporter:
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as OverGrpc

        return OverGrpc()
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as OverHttp

    return OverHttp()


class Exporter:
    def __init__(self, protocol: str) -> None:
        logger = logging.getLogger("opentelemetry")
        logger.handlers = [_Warnings()]
        logger.propagate = False

        defaults = Resource.create({SERVICE_NAME: "runbrake", SERVICE_VERSION: __version__})
        resource = defaults.merge(OTELResourceDetector().detect())
        self._ids = _GivenIds()
        self._provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(_exporter_for(protocol)))
        self._tracer = self._provider.get_tracer("runbrake", __version__)

    def send(self, span: Span) -> None:
        context = Context()
        is_in_the_agents_trace = span.sampled_by_agent is not None
        is_sampled = span.sampled_by_agent
        if not is_in_the_agents_trace:
            # The root is sent last, so each span asks what the sampler will say of the root.
            verdict = self._provider.sampler.should_sample(context, span.trace_id, span.name)
            is_sampled = verdict.decision is not Decision.DROP
        if span.parent_id:
            flags = TraceFlags(TraceFlags.SAMPLED if is_sampled else TraceFlags.DEFAULT)
            parent = SpanContext(span.trace_id, span.parent_id, is_remote=is_in_the_agents_trace, trace_flags=flags)
            context = set_span_in_context(NonRecordingSpan(parent), context)

        self._ids.trace_id = span.trace_id
        self._ids.span_id = span.span_id
        kind = SpanKind.CLIENT if span.is_client else SpanKind.INTERNAL
        made = self._tracer.start_span(span.name, context, kind, span.attributes, start_time=int(span.start * 1e9))
        if span.failed:
            made.set_status(StatusCode.ERROR)
        made.end(int(span.end * 1e9))

    async def close(self) -> None:
        """Send the last spans, and wait only briefly for the collector."""
        # The SDK would wait half a minute for a dead collector, so it shuts down in a thread that exit ignores.
        flush = threading.Thread(target=self._provider.shutdown, daemon=True)
        flush.start()
        await asyncio.to_thread(flush.join, FLUSH_SECONDS)
        if flush.is_alive():
            log.warning("traces_warning", warning=f"the collector did not take the last spans in {FLUSH_SECONDS} s")
