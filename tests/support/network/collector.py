"""An OTLP/HTTP receiver on loopback, which decodes what it gets with OpenTelemetry's own protobuf definitions."""

from typing import Any, NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.network.receiver import Receiver
from tests.support.waiting import wait_for


class ExportedSpan(NamedTuple):
    name: str
    service: str
    trace_id: str
    id: str
    parent_id: str
    start: int
    end: int
    failed: bool
    attributes: dict[str, Any]


class Collector(Receiver):
    def environment(self) -> dict[str, str]:
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url(""), "no_proxy": "*"}

    def spans(self) -> list[ExportedSpan]:
        """All the spans so far, in the order of their starts."""
        requests = (ExportTraceServiceRequest.FromString(request.body) for request in self.received("/v1/traces"))
        found = [
            ExportedSpan(
                span.name,
                _plain(of_resource.resource.attributes)["service.name"],
                span.trace_id.hex(),
                span.span_id.hex(),
                span.parent_span_id.hex(),
                span.start_time_unix_nano,
                span.end_time_unix_nano,
                span.status.code == span.status.STATUS_CODE_ERROR,
                _plain(span.attributes),
            )
            for request in requests
            for of_resource in request.resource_spans
            for of_scope in of_resource.scope_spans
            for span in of_scope.spans
        ]
        return sorted(found, key=lambda span: span.start)

    def wait_for_spans(self, count: int) -> list[ExportedSpan]:
        wait_for(lambda: len(self.spans()) >= count, f"{count} span(s)")
        return self.spans()


def _plain(attributes) -> dict[str, Any]:
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}
