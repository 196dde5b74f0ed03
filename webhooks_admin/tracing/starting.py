"""Decides from OpenTelemetry's own environment variables whether a process exports spans."""

import logging
import os
from typing import TYPE_CHECKING

from ..errors import Misconfigured, quoted

if TYPE_CHECKING:
    from .tracer import Tracer

log = logging.getLogger(__name__)

_PROTOCOL = "http/protobuf"


def start_tracing() -> "Tracer | None":
    """Return a tracer, or None if tracing is off. A mistake in its settings is logged, and never stops a webhook."""
    try:
        return open_tracer()
    except Misconfigured as mistake:
        log.warning("%s", mistake.detail)
        return None


def open_tracer() -> "Tracer | None":
    """Return a tracer, or None if the environment asks for none. Raise `Misconfigured` if it cannot have one."""
    exporters = {name.strip() for name in _variable("TRACES_EXPORTER").split(",")} - {""}
    has_endpoint = _variable("EXPORTER_OTLP_TRACES_ENDPOINT") or _variable("EXPORTER_OTLP_ENDPOINT")
    if _variable("SDK_DISABLED") == "true" or "none" in exporters or not (exporters or has_endpoint):
        return None
    if exporters and "otlp" not in exporters:
        raise _no_traces("OTEL_TRACES_EXPORTER does not list otlp, which is the only exporter.")
    protocol = _variable("EXPORTER_OTLP_TRACES_PROTOCOL") or _variable("EXPORTER_OTLP_PROTOCOL") or _PROTOCOL
    if protocol != _PROTOCOL:
        advice = f"Set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL to {_PROTOCOL}, and use the collector's HTTP port."
        raise _no_traces(f"the protocol {quoted(protocol)} is not supported. {advice}")
    try:
        from .tracer import Tracer
    except ImportError:
        raise _no_traces("the extra otel is not installed. Install it, or set OTEL_SDK_DISABLED=true.") from None
    try:
        return Tracer()
    except Exception as error:
        raise _no_traces(f"OpenTelemetry refuses an OTEL_* variable: {error}") from None


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()


def _no_traces(reason: str) -> Misconfigured:
    return Misconfigured(f"No traces are exported, because {reason}")
