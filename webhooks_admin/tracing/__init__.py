"""Exports OpenTelemetry spans. Only `tracer` needs the extra `otel`, and it is imported only if tracing is on."""
