"""Reconstructs the URL and headers that a past attempt used, even if the endpoint has been edited since.

An attempt stores only the `revision` number that its endpoint had. An edit that changes the URL or the names of the
headers increments that number, and saves the previous URL and headers as an `EndpointRevision`.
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
    """Return the URL and the masked headers that every request to the endpoint has.

    The headers override each other in the same order as in `Destination`, which builds the real request. Pass
    `has_credentials` if the URL has credentials that `endpoint.url` does not show to this caller.
    """
    headers = default_headers(settings.user_agent, settings.app_name)
    if has_credentials or (endpoint.url and parse_url(endpoint.url).userinfo):
        headers = overridden(headers, {"Authorization": f"Basic {MASK}"})
    headers = overridden(headers, dict.fromkeys(endpoint.header_names, MASK))
    if endpoint.oauth:
        headers = overridden(headers, {"Authorization": f"Bearer {MASK}"})
    signature = dict.fromkeys(signature_headers(endpoint.signing, endpoint.signature_header), MASK)
    return Outline(endpoint.url, overridden(headers, signature))


def save_revision_if_changed(tx: Transaction, endpoint: Endpoint, before: Outline) -> None:
    """If an edit has made the endpoint's URL or headers differ from `before`, save `before` as a revision."""
    if outline_of(endpoint, tx.settings) != before:
        tx.session.add(
            EndpointRevision(
                endpoint_id=endpoint.id, revision=endpoint.revision, replaced_at=tx.now, **before._asdict()
            )
        )
        endpoint.revision += 1


def outlines(tx: Transaction, attempts: Collection[Attempt]) -> dict[str, Outline]:
    """Return the URL and the masked headers that each attempt used, keyed by attempt id."""
    endpoints = endpoints_by_id(tx, [attempt.endpoint_id for attempt in attempts]).values()
    known = {}
    for endpoint in endpoints:
        # A caller who may not see secrets reads only the URL's origin, which does not show whether it has credentials.
        hidden = not secrets_are_visible() and bool(tx.vault.unseal(endpoint.id, endpoint.sealed).userinfo)
        known[endpoint.id, endpoint.revision] = outline_of(endpoint, tx.settings, has_credentials=hidden)
    if replaced := {(attempt.endpoint_id, attempt.revision) for attempt in attempts} - known.keys():
        key = tuple_(EndpointRevision.endpoint_id, EndpointRevision.revision)
        for old in tx.session.scalars(select(EndpointRevision).where(key.in_(replaced))):
            known[old.endpoint_id, old.revision] = Outline(old.url, old.headers)
    return {attempt.id: known.get((attempt.endpoint_id, attempt.revision), Outline("", {})) for attempt in attempts}


def outlines_with_message_headers(
    tx: Transaction, attempts: Collection[Attempt], message_id: str
) -> dict[str, Outline]:
    """Return `outlines` for attempts of one message, adding the headers for its id, timestamp and event type."""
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
