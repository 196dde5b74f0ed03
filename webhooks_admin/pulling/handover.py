"""Turns a pull's claims into what its consumer gets: the body and the signed headers that a request would carry."""

import logging
from collections.abc import Sequence
from concurrent.futures import wait
from datetime import datetime, timedelta
from typing import NamedTuple

from ..db.store import Store
from ..protocol.outcomes import AttemptFailed, ErrorCode, Outcome
from ..request_slots import CallerGone, release_request_slot, stop_if_caller_gone
from ..sending.claim import Claim
from ..sending.results import Result, template_failed
from ..sending.signer import Signer
from ..shaping.rendering import renderer, rendering_of
from ..shaping.simple_templates import is_cheap
from ..shaping.templates import Rendering, TemplateFailed, render
from ..signing.schemes import forget_keys
from ..values.ids import created_at_of
from .reporting import commit, receipt_of

log = logging.getLogger(__name__)

MAX_BYTES = 4 << 20  # of all the bodies of one pull, unless the first is larger
_LONGEST_PREPARING = timedelta(seconds=1)
_LONGEST_WAIT_FOR_HELPER = 10  # seconds
_UNEXPECTED = "This is a fault in the sender, not the consumer; the web process's log has the details."


class Pulled(NamedTuple):
    receipt: str
    message_id: str
    event_type: str
    headers: dict[str, str]
    body: str


class HandedOver(NamedTuple):
    pulled: list[Pulled]
    failed: int  # The deliveries for which no body or no signature could be made. Each has had its attempt recorded.


class _NoHelperFree(Exception):
    """No helper process began to render the template in time."""


def may_prepare_more(first: Claim, now: datetime) -> bool:
    """Return whether a pull may go on adding deliveries, although the lease of its first one is running."""
    pulled_at = created_at_of(first.id)
    return now - pulled_at < min(_LONGEST_PREPARING, (first.expires_at - pulled_at) / 4)


def hand_over(store: Store, claims: Sequence[Claim]) -> HandedOver:
    """Render and sign one endpoint's claims, in order.

    The claims for which slow or large templates leave no time or no room are given back, and use no attempt.
    """
    pulled, failures, size, signers = list[Pulled](), list[Result](), 0, {}
    try:
        for claim in claims:
            target = claim.target
            if target.template and (pulled or failures) and not may_prepare_more(claims[0], store.clock()):
                break
            try:
                if target not in signers:
                    signers[target] = Signer(target, store.vault.unseal(target.id, target.sealed), store.settings)
                prepared = _prepare(store, signers[target], claim)
            except _NoHelperFree:
                break
            except Exception as error:
                failures.append(Result.of_lease(claim, _outcome_of(error, claim), store.clock()))
                continue
            if (size := size + len(claim.payload or b"")) > MAX_BYTES and pulled:
                break
            pulled.append(prepared)
    except CallerGone:
        pulled = []
        raise
    finally:
        forget_keys()  # A web process keeps no key, because it would not learn when the key's tenant is erased.
        used = {each.receipt for each in pulled} | {receipt_of(failure.claim) for failure in failures}
        if results := failures + [Result.not_started(claim) for claim in claims if receipt_of(claim) not in used]:
            commit(store, results)
    return HandedOver(pulled, len(failures))


def _prepare(store: Store, signer: Signer, claim: Claim) -> Pulled:
    claim.open()
    if claim.payload is None:
        raise RuntimeError(f"{claim.message_id} has no payload")
    signer.check_signable()
    if template := claim.target.template:
        message = claim.target.tenant, claim.message_id, claim.event_type, claim.payload
        rendering = rendering_of(template, *message, store.settings, as_json=signer.sends_json)
        is_quick = signer.has_simple_template and is_cheap(rendering)
        claim.payload = render(rendering) if is_quick else _render_in_helper(rendering)
    headers = {name.lower(): value for name, value in signer.signed_headers(claim, store.clock()).items()}
    return Pulled(receipt_of(claim), claim.message_id, claim.event_type, headers, claim.payload.decode())


def _render_in_helper(rendering: Rendering) -> bytes:
    with release_request_slot():
        job = renderer.submit(rendering.tenant, rendering)
        if wait([job], _LONGEST_WAIT_FOR_HELPER).not_done and job.cancel():
            raise _NoHelperFree
        body = job.result()
        stop_if_caller_gone()
    return body


def _outcome_of(error: Exception, claim: Claim) -> Outcome:
    if isinstance(error, TemplateFailed):
        return template_failed(error).outcome()
    if isinstance(error, AttemptFailed):
        return error.outcome()
    log.error("%s could not be prepared for its consumer.", claim.delivery_id, exc_info=error)
    return Outcome(ErrorCode.UNEXPECTED, _UNEXPECTED)
