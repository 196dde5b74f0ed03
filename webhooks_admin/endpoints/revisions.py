"""What an attempt sent, and where to, even after its endpoint has been edited.

An attempt stores only its endpoint's `revision`. An edit that changes the URL or the headers' names starts the next
revision, and keeps the one before as an `EndpointRevision`.
"""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import select, tuple_

from ..db.disclosure import secrets_are_visible
from ..db.models import Attempt, Endpoint, EndpointRevision
from ..db.store import Transaction
from ..protocol.headers import default_headers, overridden
from ..protocol.urls import MASK, parse_url
from ..settings import Settings
from ..signing.schemes import signature_headers
from .listing import endpoints_by_id


class Outline(NamedTuple):
    """A request's URL and headers, with every secret masked."""

    url: str
    headers: dict[str, str]


def outline_of(endpoint: Endpoint, settings: Settings, *, has_credentials: bool = False) -> Outline:
    """What all its requests have, put together in the same order as `Destination` does it."""
    headers = default_headers(settings.user_agent, settings.app_name)
    if has_credentials or parse_url(endpoint.url).userinfo:
        headers = overridden(headers, {"Authorization": f"Basic {MASK}"})
    headers = overridden(headers, dict.fromkeys(endpoint.header_names, MASK))
    if endpoint.oauth:
        headers = overridden(headers, {"Authorization": f"Bearer {MASK}"})
    signature = dict.fromkeys(signature_headers(endpoint.signing, endpoint.signature_header), MASK)
    return Outline(endpoint.url, overridden(headers, signature))


def keep_if_changed(tx: Transaction, endpoint: Endpoint, before: Outline) -> None:
    if outline_of(endpoint, tx.settings) != before:
        tx.session.add(
            EndpointRevision(
                endpoint_id=endpoint.id, revision=endpoint.revision, replaced_at=tx.now, **before._asdict()
            )
        )
        endpoint.revision += 1


def outlines(tx: Transaction, attempts: Collection[Attempt]) -> dict[str, Outline]:
    """By attempt id."""
    endpoints = endpoints_by_id(tx, [attempt.endpoint_id for attempt in attempts]).values()
    known = {}
    for endpoint in endpoints:
        # An origin alone does not show that the URL has credentials.
        hidden = not secrets_are_visible() and bool(tx.vault.unseal(endpoint.id, endpoint.sealed).userinfo)
        known[endpoint.id, endpoint.revision] = outline_of(endpoint, tx.settings, has_credentials=hidden)
    if replaced := {(attempt.endpoint_id, attempt.revision) for attempt in attempts} - known.keys():
        key = tuple_(EndpointRevision.endpoint_id, EndpointRevision.revision)
        for old in tx.session.scalars(select(EndpointRevision).where(key.in_(replaced))):
            known[old.endpoint_id, old.revision] = Outline(old.url, old.headers)
    return {attempt.id: known.get((attempt.endpoint_id, attempt.revision), Outline("", {})) for attempt in attempts}


def requests_of(tx: Transaction, attempts: Collection[Attempt], message_id: str) -> dict[str, Outline]:
    """Like `outlines` for the attempts of one message, with the headers that differ from one request to the next."""
    found = outlines(tx, attempts)
    for attempt in attempts:
        url, headers = found[attempt.id]
        own = {
            "webhook-id": message_id,
            "webhook-timestamp": str(int(attempt.started_at.timestamp())),
            "webhook-event-type": attempt.event_type,
        }
        found[attempt.id] = Outline(url, own | headers)
    return found
