"""Describes publishes as spans. Nothing here runs while tracing is off."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import TypeVar

from ..db.store import Store
from ..errors import Refused
from ..tracing.span import Span
from .fanout import MessageSummary
from .labels import clean_traceparent

Published = TypeVar("Published", MessageSummary, list[MessageSummary])


def traced_publish(store: Store, traceparent: str | None, publish: Callable[[], Published]) -> Published:
    """Call `publish`, and add a span for each message that it stored, or one for its failure."""
    assert store.tracer
    started_at = store.clock()
    try:
        published = publish()
    except Exception as error:
        # Only the code is kept, because an error's text may quote the payload.
        code = error.code if isinstance(error, Refused) else "unexpected"
        parent = clean_traceparent(traceparent or "")
        store.tracer.add([Span("publish", None, parent, started_at, store.clock(), {}, code)])
        raise
    add_publish_spans(store, published if isinstance(published, list) else [published], started_at)
    return published


def add_publish_spans(store: Store, messages: Sequence[MessageSummary], started_at: datetime) -> None:
    """Add the spans of messages that have just been committed."""
    assert store.tracer
    store.tracer.add(_spans(messages, started_at, store.clock()))


def _spans(messages: Sequence[MessageSummary], started_at: datetime, ended_at: datetime) -> Iterator[Span]:
    for message in messages:
        if not message.is_repeat:  # The message got its span when it was first published.
            attributes: dict[str, str | int] = {
                "tenant": message.tenant,
                "message_id": message.id,
                "event_type": message.event_type,
                "deliveries": len(message.deliveries),
            }
            yield Span("publish", message.id, message.traceparent, started_at, ended_at, attributes)
