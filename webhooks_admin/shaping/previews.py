"""Shows the body that an endpoint would be sent, in its form and on a delivery's page. It stores and sends nothing."""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import select

from ..db.models import Endpoint, Message
from ..db.store import Store, Transaction
from ..request_slots import release_request_slot
from ..settings import Settings
from .rendering import renderer, rendering_of
from .templates import TemplateFailed, sends_json

RECENT_MESSAGES = 20


class Sample(NamedTuple):
    """The input of a preview: a stored message, or an event type's example payload with a made-up message id."""

    tenant: str
    message_id: str
    event_type: str
    payload: bytes


class Preview(NamedTuple):
    body: bytes | None  # if there is a `problem`, the output that was refused, or None
    problem: str = ""
    is_json: bool = False


def recent_messages(tx: Transaction, tenant: str) -> list[Message]:
    latest = select(Message).where(Message.tenant == tenant).order_by(Message.id.desc()).limit(RECENT_MESSAGES)
    return [message for message in tx.session.scalars(latest) if not (message.payload_pruned or message.retracted)]


def preview(settings: Settings, sample: Sample, template: str | None, own_headers: Mapping[str, str]) -> Preview:
    """Render the sample with the template. This may wait for a helper process, so call it outside any transaction."""
    if not template:
        return Preview(sample.payload, is_json=True)
    as_json = sends_json(own_headers)
    try:
        with release_request_slot():
            body = renderer.wait_for(sample.tenant, rendering_of(template, *sample, settings, as_json=as_json))
    except TemplateFailed as failure:
        return Preview(failure.output, f"The template {failure.problem} {failure.detail}".strip())
    return Preview(body, is_json=as_json)


def preview_of_delivery(store: Store, endpoint: Endpoint, message: Message) -> Preview | None:
    """Render a message whose payload is loaded. Return None if there is no template or the payload was pruned."""
    if not endpoint.template or message.payload is None:
        return None
    sample = Sample(message.tenant, message.id, message.event_type, message.payload)
    # Of a deleted endpoint's headers only the names are left. Its own Content-Type may have allowed any body.
    headers = dict.fromkeys(endpoint.header_names, "") | store.vault.unseal(endpoint.id, endpoint.sealed).headers
    return preview(store.settings, sample, endpoint.template, headers)
