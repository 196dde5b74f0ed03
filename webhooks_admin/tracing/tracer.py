"""Hands finished spans to the OpenTelemetry SDK, whose own thread exports them.

The id of a message's publish span is a hash of the message's id. So is the trace id, if the producer sent none. A
worker can therefore put an attempt under that span days later, although nothing about the span is stored.
"""

import logging
import threading
from collections.abc import Iterable
from contextvars import ContextVar
from hashlib import blake2b

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import NonRecordingSpan, SpanContext, SpanKind, StatusCode, TraceFlags, set_span_in_context

from ..values.times import to_micros
from .span import Span

log = logging.getLogger(__name__)

_LONGEST_FLUSH = 1  # seconds

# The trace id and the span id that the SDK is to give the next span. With None, it takes a random one.
_next_ids = ContextVar[tuple[int | None, int | None]]("next_ids", default=(None, None))


class _ChosenIds(RandomIdGenerator):
    def generate_trace_id(self) -> int:
        return _next_ids.get()[0] or super().generate_trace_id()

    def generate_span_id(self) -> int:
        return _next_ids.get()[1] or super().generate_span_id()


class Tracer:
    """Exports spans as the `OTEL_*` variables say. It leaves the global provider to users' included modules."""

    def __init__(self) -> None:
        resource = Resource.create()
        if str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
            resource = resource.merge(Resource({SERVICE_NAME: "webhooks-admin"}))
        # The SDK's own shutdown would wait 30 s for a collector that does not answer.
        self._provider = TracerProvider(resource=resource, id_generator=_ChosenIds(), shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("webhooks_admin")

    def add(self, spans: Iterable[Span]) -> None:
        """Queue the spans for export. This neither waits nor raises, since their work is committed already."""
        try:
            for span in spans:
                self._add(span)
        except Exception:
            log.exception("A span could not be made.")

    def flush(self) -> None:
        """Export the queued spans of a process that is stopping, but give up on a slow collector."""
        exporting = threading.Thread(target=self._provider.force_flush, name="flush-spans", daemon=True)
        exporting.start()
        exporting.join(_LONGEST_FLUSH)

    def _add(self, span: Span) -> None:
        parent, kind, trace_id, span_id = Context(), SpanKind.PRODUCER, None, None
        if span.message_id:
            digest = blake2b(span.message_id.encode(), digest_size=24).digest()
            trace_id, span_id = int.from_bytes(digest[:16]), int.from_bytes(digest[16:])
        if span.traceparent:
            trace_id, producer_id, flags = (int(part, 16) for part in span.traceparent.split("-")[1:])
            parent = _under(trace_id, producer_id, flags)
        if trace_id and span_id:
            # Every process repeats the publish's decision, so that a trace is either whole or absent.
            if not self._provider.sampler.should_sample(parent, trace_id, "publish").decision.is_sampled():
                return
            if span.name == "attempt":
                parent, kind, span_id = _under(trace_id, span_id, TraceFlags.SAMPLED), SpanKind.CLIENT, None
        attributes = {f"webhooks.{name}": value for name, value in span.attributes.items() if value is not None}
        if span.error_code:
            attributes["error.type"] = span.error_code
        _next_ids.set((trace_id, span_id))
        made = self._tracer.start_span(
            span.name, parent, kind, attributes, start_time=to_micros(span.started_at) * 1000
        )
        if span.error_code:
            made.set_status(StatusCode.ERROR)
        made.end(to_micros(span.ended_at) * 1000)


def _under(trace_id: int, span_id: int, flags: int) -> Context:
    """Return the context for the children of a span that another process has made."""
    return set_span_in_context(NonRecordingSpan(SpanContext(trace_id, span_id, True, TraceFlags(flags))), Context())
