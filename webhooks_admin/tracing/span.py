"""What this service says about one piece of finished work, in terms that need no OpenTelemetry package."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal, NamedTuple


class Span(NamedTuple):
    name: Literal["publish", "attempt"]
    message_id: str | None  # None for a publish that stored nothing.
    traceparent: str | None  # The producer's, which is known to be well formed.
    started_at: datetime
    ended_at: datetime
    attributes: Mapping[str, str | int | None]  # Only ids and codes belong here. None is left out.
    error_code: str | None = None
