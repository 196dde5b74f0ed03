"""Removes secrets from attempts' replies and error messages for readers who may not see secrets.

A receiver's reply can echo the request. Credentials are masked before a reply is stored. An echoed URL path or template
output is stored, because admins may see it, so this module removes it when anybody else reads the attempt.

A reply can also echo the payload, so customers see no reply to a retracted message. Support operators see no
reply at all, and no stored error message, which can quote a redirect, a token server or a value of the payload.
"""

from collections.abc import Collection
from datetime import timedelta
from functools import cached_property
from typing import Any

from sqlalchemy import select, union_all
from sqlalchemy.orm.attributes import set_committed_value

from ..db.disclosure import UNRESTRICTED, payloads_are_visible, reading_as, retracted_is_hidden, secrets_are_visible
from ..db.models import Attempt, Endpoint, EndpointRevision, FinishedDelivery, QueuedDelivery
from ..db.sql import Keys
from ..db.store import Transaction
from ..protocol import masking
from ..protocol.masking import Mask
from ..protocol.outcomes import TOKEN_SERVER_ANSWERED, ErrorCode
from ..protocol.urls import target_of
from ..queue.withholding import is_retracted

REPLY_WITHHELD = "(This reply is hidden from you, because it may repeat the endpoint's template.)"

_TEMPLATE_FAILED = "The template could not make a body of this message. Nothing was sent."
# A worker reads the template when it claims a delivery, and starts the attempt at most this long afterwards.
_LONGEST_WAIT_AFTER_CLAIM = timedelta(seconds=20)

_IDS = Keys("ids")
# These queries select columns rather than ORM objects, so that no unmasked value is loaded into an object that a page
# might display.
_TEXTS = select(Attempt.id, Attempt.error_message, Attempt.response_excerpt).where(_IDS.contains(Attempt.id))
_ENDPOINTS = select(
    Endpoint.id, Endpoint.revision, Endpoint.url, Endpoint.template, Endpoint.template_changed_at, Endpoint.sealed
).where(_IDS.contains(Endpoint.id))
_EARLIER_URLS = select(EndpointRevision.endpoint_id, EndpointRevision.revision, EndpointRevision.url).where(
    _IDS.contains(EndpointRevision.endpoint_id)
)
_RETRACTED = union_all(
    *(
        select(table.id).where(_IDS.contains(table.id), is_retracted(table))
        for table in (QueuedDelivery, FinishedDelivery)
    )
)


def prepare_for_reader(tx: Transaction, attempts: Collection[Attempt]) -> None:
    """Remove what the current reader may not see from the `response_excerpt` and `error_message` of these attempts.

    Only the objects in memory change. The database rows do not.
    """
    attempts = [attempt for attempt in attempts if attempt.response_excerpt or attempt.error_message]
    if attempts and not payloads_are_visible():
        for attempt in attempts:
            set_committed_value(attempt, "response_excerpt", None)
            set_committed_value(attempt, "error_message", None)
        return
    if attempts and not secrets_are_visible():
        _mask_secrets(tx, attempts)
    if attempts and retracted_is_hidden():
        _hide_retracted(tx, attempts)


def _hide_retracted(tx: Transaction, attempts: Collection[Attempt]) -> None:
    retracted = set(tx.execute(_RETRACTED, _IDS.of({attempt.delivery_id for attempt in attempts})).scalars())
    for attempt in attempts:
        if attempt.delivery_id in retracted:
            set_committed_value(attempt, "response_excerpt", None)
            if attempt.error_code == ErrorCode.TEMPLATE:  # A template's error can quote values of the payload.
                set_committed_value(attempt, "error_message", _TEMPLATE_FAILED)


def _mask_secrets(tx: Transaction, attempts: Collection[Attempt]) -> None:
    endpoints = _secrets_by_endpoint(tx, {attempt.endpoint_id for attempt in attempts})
    with reading_as(UNRESTRICTED):
        stored = {row.id: row for row in tx.execute(_TEXTS, _IDS.of([attempt.id for attempt in attempts]))}
        for earlier in tx.execute(_EARLIER_URLS, _IDS.of(endpoints)):
            endpoints[earlier.endpoint_id].urls[earlier.revision] = earlier.url
    for attempt in attempts:
        message = reply = None  # both stay None if the attempt has just been pruned or erased
        if (texts := stored.get(attempt.id)) and (endpoint := endpoints.get(attempt.endpoint_id)):
            message = texts.error_message and endpoint.safe_message(attempt, texts.error_message)
            reply = texts.response_excerpt and endpoint.safe_reply(attempt, texts.response_excerpt, texts.error_message)
        set_committed_value(attempt, "error_message", message)
        set_committed_value(attempt, "response_excerpt", reply)


def _secrets_by_endpoint(tx: Transaction, endpoint_ids: Collection[str]) -> dict[str, "_Secrets"]:
    with reading_as(UNRESTRICTED):
        return {row.id: _Secrets(tx, row) for row in tx.execute(_ENDPOINTS, _IDS.of(endpoint_ids))}


class _Secrets:
    """Holds one endpoint's secret values, and removes them from replies and error messages."""

    def __init__(self, tx: Transaction, endpoint: Any) -> None:
        self._endpoint = endpoint
        self._unsealed = unsealed = tx.vault.unseal(endpoint.id, endpoint.sealed)
        self.credentials = Mask(masking.credentials(unsealed.headers, unsealed.userinfo, unsealed.oauth))
        self.urls: dict[int, str] = {endpoint.revision: endpoint.url}  # keyed by the endpoint's revision number

    def safe_message(self, attempt: Attempt, message: str) -> str:
        if attempt.error_code == ErrorCode.TEMPLATE:
            return _TEMPLATE_FAILED
        if message.startswith(TOKEN_SERVER_ANSWERED):  # the only error message that quotes a response body
            message = self._mask_for_every_attempt.apply(message)
        return masking.with_origins_only(message)

    def safe_reply(self, attempt: Attempt, reply: str, message: str | None) -> str:
        if self._may_repeat_a_template(attempt, reply):
            return REPLY_WITHHELD
        # The error message can contain the URL that a redirect pointed to, which must be masked as well.
        targets = [target_of(self.urls.get(attempt.revision, "")), *masking.targets_in(message or "")]
        mask = self._mask_for_every_attempt.also(secret for one in targets for secret in masking.url_secrets(one))
        return masking.with_origins_only(mask.apply(reply, truncated=attempt.response_truncated))

    def _may_repeat_a_template(self, attempt: Attempt, reply: str) -> bool:
        changed_at = self._endpoint.template_changed_at
        if changed_at and changed_at > attempt.started_at - _LONGEST_WAIT_AFTER_CLAIM:
            # The attempt may have used an earlier template, which is not stored, so hide any reply that could hold a
            # secret.
            return len(reply) >= masking.SHORTEST_SECRET
        return bool(self._template_runs) and not self._template_runs.isdisjoint(masking.substrings_of(reply))

    @cached_property
    def _template_runs(self) -> set[str]:
        return masking.substrings_of(self._endpoint.template or "")

    @cached_property
    def _mask_for_every_attempt(self) -> Mask:
        unsealed = self._unsealed
        of_token_url = masking.url_secrets(target_of(unsealed.oauth.token_url)) if unsealed.oauth else []
        return self.credentials.also([*of_token_url, *masking.signing_secrets([unsealed.key, unsealed.previous_key])])
