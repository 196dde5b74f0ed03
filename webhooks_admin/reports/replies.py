"""Prepares attempts' replies and error messages for the person or program that reads them.

Receivers repeat what they were sent. Credentials are masked before a reply is kept, but a URL's path and a template's
output are kept for those who may see them, and so are taken out here for everybody else.
"""

from collections.abc import Collection
from datetime import timedelta
from functools import cached_property
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm.attributes import set_committed_value

from ..db.disclosure import secrets_are_visible, secrets_visible_if
from ..db.models import Attempt, Endpoint, EndpointRevision
from ..db.sql import Keys
from ..db.store import Transaction
from ..protocol import masking
from ..protocol.masking import Mask
from ..protocol.outcomes import TOKEN_SERVER_ANSWERED, ErrorCode
from ..protocol.urls import target_of

REPLY_WITHHELD = "(This reply is hidden from you, because it may repeat the endpoint's template.)"

_TEMPLATE_FAILED = "The template could not make a body of this message. Nothing was sent."
# An attempt starts at most this long after its claim, which is when it read the template.
_LONGEST_WAIT_AFTER_CLAIM = timedelta(seconds=20)

_IDS = Keys("ids")
# These select columns and not entities, so that no whole value gets into an object that a page could be given.
_TEXTS = select(Attempt.id, Attempt.error_message, Attempt.response_excerpt).where(_IDS.contains(Attempt.id))
_ENDPOINTS = select(
    Endpoint.id, Endpoint.revision, Endpoint.url, Endpoint.template, Endpoint.template_changed_at, Endpoint.sealed
).where(_IDS.contains(Endpoint.id))
_EARLIER_URLS = select(EndpointRevision.endpoint_id, EndpointRevision.revision, EndpointRevision.url).where(
    _IDS.contains(EndpointRevision.endpoint_id)
)


def prepare_for_reader(tx: Transaction, attempts: Collection[Attempt]) -> None:
    """Sets `response_excerpt` and `error_message` on these objects. What is stored does not change."""
    attempts = [attempt for attempt in attempts if attempt.response_excerpt or attempt.error_message]
    if not attempts or secrets_are_visible():
        return
    endpoints = _secrets_by_endpoint(tx, {attempt.endpoint_id for attempt in attempts})
    with secrets_visible_if(lambda: True):
        stored = {row.id: row for row in tx.execute(_TEXTS, _IDS.of([attempt.id for attempt in attempts]))}
        for earlier in tx.execute(_EARLIER_URLS, _IDS.of(endpoints)):
            endpoints[earlier.endpoint_id].urls[earlier.revision] = earlier.url
    for attempt in attempts:
        message = reply = None  # if it has just been pruned or erased
        if (texts := stored.get(attempt.id)) and (endpoint := endpoints.get(attempt.endpoint_id)):
            message = texts.error_message and endpoint.safe_message(attempt, texts.error_message)
            reply = texts.response_excerpt and endpoint.safe_reply(attempt, texts.response_excerpt, texts.error_message)
        set_committed_value(attempt, "error_message", message)
        set_committed_value(attempt, "response_excerpt", reply)


def _secrets_by_endpoint(tx: Transaction, endpoint_ids: Collection[str]) -> dict[str, "_Secrets"]:
    with secrets_visible_if(lambda: True):
        return {row.id: _Secrets(tx, row) for row in tx.execute(_ENDPOINTS, _IDS.of(endpoint_ids))}


class _Secrets:
    """All that one endpoint's receiver could repeat."""

    def __init__(self, tx: Transaction, endpoint: Any) -> None:
        self._endpoint = endpoint
        self._unsealed = unsealed = tx.vault.unseal(endpoint.id, endpoint.sealed)
        self.credentials = Mask(masking.credentials(unsealed.headers, unsealed.userinfo, unsealed.oauth))
        self.urls: dict[int, str] = {endpoint.revision: endpoint.url}  # by revision

    def safe_message(self, attempt: Attempt, message: str) -> str:
        if attempt.error_code == ErrorCode.TEMPLATE:
            return _TEMPLATE_FAILED
        if message.startswith(TOKEN_SERVER_ANSWERED):  # the only message that quotes a reply's body
            message = self._mask_for_every_attempt.apply(message)
        return masking.with_origins_only(message)

    def safe_reply(self, attempt: Attempt, reply: str, message: str | None) -> str:
        if self._may_repeat_a_template(attempt, reply):
            return REPLY_WITHHELD
        # The message names where a redirect led.
        targets = [target_of(self.urls.get(attempt.revision, "")), *masking.targets_in(message or "")]
        mask = self._mask_for_every_attempt.also(secret for one in targets for secret in masking.url_secrets(one))
        return masking.with_origins_only(mask.apply(reply, truncated=attempt.response_truncated))

    def _may_repeat_a_template(self, attempt: Attempt, reply: str) -> bool:
        changed_at = self._endpoint.template_changed_at
        if changed_at and changed_at > attempt.started_at - _LONGEST_WAIT_AFTER_CLAIM:
            return len(reply) >= masking.SHORTEST_SECRET  # the earlier template is not kept, so nobody can tell
        return bool(self._template_runs) and not self._template_runs.isdisjoint(masking.runs_of(reply))

    @cached_property
    def _template_runs(self) -> set[str]:
        return masking.runs_of(self._endpoint.template or "")

    @cached_property
    def _mask_for_every_attempt(self) -> Mask:
        unsealed = self._unsealed
        of_token_url = masking.url_secrets(target_of(unsealed.oauth.token_url)) if unsealed.oauth else []
        return self.credentials.also([*of_token_url, *masking.signing_secrets([unsealed.key, unsealed.previous_key])])
