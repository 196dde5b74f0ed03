"""Makes one attempt: renders the body, gets an access token, signs, sends, follows redirects and reads the reply."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime, timedelta
from typing import cast
from urllib.parse import urljoin

import httpx

from ..db.store import Store
from ..errors import Invalid
from ..protocol.masking import long_enough
from ..protocol.outcomes import AFTER_A_REDIRECT, AttemptFailed, ErrorCode, Outcome, describe_status, is_success
from ..protocol.retry import parse_retry_after
from ..protocol.urls import Url, parse_url
from ..shaping.rendering import renderer, rendering_of
from ..shaping.simple_templates import is_cheap
from ..shaping.templates import Rendering, TemplateFailed, render
from ..signing.schemes import forget_keys
from .access_tokens import Bearer, TokenSource
from .claim import Claim, Target
from .destination import Destination, forget_origins
from .excerpt import Excerpt
from .results import Result, template_failed, worker_lost
from .transport import PinnedTransport, Progress
from .transport.failures import explain, out_of_time, with_withheld_certificate
from .transport.progress import Phase

log = logging.getLogger(__name__)

# A claim lasts 20 s longer than its request may take. The last 5 s of that are kept for recording the result, and the
# rest may be spent on preparing. A template is started only while 5 s more are left, so that its output gets used.
_TO_RECORD, _TO_RENDER = 5, 5
_NOT_RENDERED = (
    "The worker did not finish this endpoint's template in time, so nothing was sent. "
    "The template is too slow for this payload, or the worker is short of CPU."
)
_MAX_DESTINATIONS = 20_000


class _WaitedTooLong(Exception):
    """The request waited so long inside this worker that its claim must be given back."""


class AttemptRunner:
    """Makes the attempt that a claim allows, over any httpx transport. It does not use the database.

    It calls the transport directly, because an `httpx.AsyncClient` would keep cookies and decompress without a limit.
    """

    def __init__(self, store: Store, transport: httpx.AsyncBaseTransport) -> None:
        self._settings = store.settings
        self._vault = store.vault
        self._clock = store.clock
        self._transport = transport
        self._withdrawals = 0
        self._destinations: OrderedDict[Target, tuple[Destination, TokenSource | None]] = OrderedDict()

    async def attempt(self, claim: Claim) -> Result:
        """Make the attempt and return its result. Every failure becomes an outcome, so this method does not raise.

        Time spent waiting for a template, a TLS context or permission to look up a name counts toward neither the
        attempt's deadline nor its duration. If that wait grows too long, the result is `Result.not_started`.
        """
        now, began = self._clock(), time.monotonic()
        spare = (claim.expires_at - now - self._settings.attempt_timeout(claim.target.timeout)).total_seconds()
        if spare < 0:
            # The process was frozen after it claimed, so another worker could send the delivery during this attempt.
            return Result(claim, worker_lost(), now, 0)
        withdrawals = self._withdrawals
        progress = Progress(
            claim.target.tenant, spare - _TO_RECORD, is_withdrawn=lambda: self._withdrawals > withdrawals
        )
        try:
            claim.open()
            destination, tokens = self._destination_of(claim.target)
            if claim.target.template:
                await self._apply_template(claim, claim.target.template, destination, progress)
                if progress.is_withdrawn():
                    raise _WaitedTooLong
            outcome = await self._exchange(claim, destination, tokens, now, progress)
        except _WaitedTooLong:
            return Result.not_started(claim)
        except AttemptFailed as failure:
            outcome = failure.outcome()
        except Exception:
            log.exception("An attempt of %s failed unexpectedly.", claim.delivery_id)
            advice = "This is a fault in the sender, not the receiver; the worker's log has the details."
            outcome = Outcome(ErrorCode.UNEXPECTED, advice)
        finally:
            claim.payload = None  # free the memory while the result waits to be recorded
        outcome.address = progress.address
        started_at = now + timedelta(seconds=progress.waited) if progress.waited else now
        return Result(claim, outcome, started_at, max(0, round((time.monotonic() - began - progress.waited) * 1000)))

    def give_back_unsent(self) -> None:
        """Make every attempt that is now waiting inside this worker end as `Result.not_started` after that wait."""
        self._withdrawals += 1

    async def forget(self, tenants: Collection[str] | None) -> None:
        """Drop the cached secrets, access tokens and idle connections of `tenants`, or of all tenants for None."""
        for target in [target for target in self._destinations if tenants is None or target.tenant in tenants]:
            del self._destinations[target]
        forget_keys()
        forget_origins()
        if isinstance(self._transport, PinnedTransport):
            self._transport.keep_only({destination.route for destination, _ in self._destinations.values()})

    def _destination_of(self, target: Target) -> tuple[Destination, TokenSource | None]:
        if cached := self._destinations.get(target):
            self._destinations.move_to_end(target)
            return cached
        destination = Destination(target, self._vault, self._settings)
        oauth = destination.oauth
        tokens = TokenSource(oauth, destination, self._transport, self._clock) if oauth else None
        if len(self._destinations) >= _MAX_DESTINATIONS:
            self._destinations.popitem(last=False)
        self._destinations[target] = destination, tokens
        return destination, tokens

    async def _apply_template(self, claim: Claim, template: str, destination: Destination, progress: Progress) -> None:
        """Replace the claim's payload with the template's output."""
        if claim.payload is None:
            raise RuntimeError(f"{claim.message_id} has no payload")
        message = claim.target.tenant, claim.message_id, claim.event_type, claim.payload
        rendering = rendering_of(template, *message, self._settings, as_json=destination.sends_json)
        try:
            if destination.has_simple_template and is_cheap(rendering):
                claim.payload = render(rendering)
            else:
                claim.payload = await self._render_in_helper(rendering, progress)
        except TemplateFailed as failure:
            raise template_failed(failure) from None
        if claim.slot:
            claim.slot.rendered = len(claim.payload)

    async def _render_in_helper(self, rendering: Rendering, progress: Progress) -> bytes:
        began, job = time.monotonic(), renderer.submit(rendering.tenant, rendering)
        try:
            for seconds in (progress.may_wait - _TO_RENDER, _TO_RENDER):
                with suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        body = await asyncio.wrap_future(job)
                    break
                if job.cancel():  # this succeeds only if no helper has started the job
                    raise _WaitedTooLong
            else:
                # Giving the claim back would repeat this work for ever, so it costs an attempt.
                raise AttemptFailed(ErrorCode.UNEXPECTED, _NOT_RENDERED)
        finally:
            progress.waited += time.monotonic() - began
        if progress.waited > progress.may_wait + _TO_RECORD:  # the process was frozen meanwhile
            raise _WaitedTooLong
        return body

    async def _exchange(
        self, claim: Claim, destination: Destination, tokens: TokenSource | None, now: datetime, progress: Progress
    ) -> Outcome:
        destination.check_signable()
        if progress.waited:
            now = self._clock()
        url, same_origin, hops, token = destination.url, True, 0, None
        bearer = Bearer(tokens) if tokens else None
        outcome: Outcome | None = None
        try:
            async with asyncio.timeout(destination.timeout) as progress.deadline:
                while outcome is None:
                    if bearer:
                        token = await bearer.obtain(progress)
                    request = destination.request(claim, url, now, token, progress, same_origin=same_origin)
                    response = await self._transport.handle_async_request(request)
                    body = cast(httpx.AsyncByteStream, response.stream)
                    try:
                        verdict = self._judge(response, claim.target, url, hops)
                        if isinstance(verdict, Url):
                            url, same_origin, hops = verdict, same_origin and verdict.origin == url.origin, hops + 1
                        elif not (bearer and same_origin and bearer.should_resend(verdict)):
                            outcome, excerpt = verdict, Excerpt(response, self._settings.max_response_bytes)
                            await excerpt.read(body)
                    finally:
                        await body.aclose()
        except (TimeoutError, httpx.TransportError) as error:
            if isinstance(error, TimeoutError) and progress.phase is Phase.PREPARING:
                raise _WaitedTooLong from None
            if bearer and not bearer.token:
                raise bearer.out_of_time(progress) from None
            # Once the status has arrived it decides the outcome, and a slow body only shortens the excerpt.
            if outcome is None:
                late = out_of_time(progress.phase, url.origin, destination.timeout)
                outcome = (late if isinstance(error, TimeoutError) else explain(error, url.origin)).outcome()
        if outcome.status_code:
            outcome.excerpt, outcome.truncated = excerpt.text()
            mask = destination.mask.also(long_enough([token])) if token else destination.mask
            if mask and outcome.excerpt:
                outcome.excerpt = mask.apply(outcome.excerpt, truncated=outcome.truncated)
        if hops and outcome.error_message:
            if destination.has_certificate and not same_origin:
                outcome.error_message = with_withheld_certificate(outcome.error_message, outcome.status_code)
            outcome.error_message += f" {AFTER_A_REDIRECT} to {_without_query(url)}"
        return outcome

    def _judge(self, response: httpx.Response, target: Target, url: Url, hops: int) -> Outcome | Url:
        """Return the outcome that the reply's status means, or the next URL if the reply is a redirect to follow."""
        status = response.status_code
        if is_success(status, target.accepted_statuses):
            return Outcome(status_code=status)
        try:
            if 300 <= status < 400:
                return self._next_hop(response, url, hops)
            raise AttemptFailed(ErrorCode.HTTP_STATUS, describe_status(status))
        except AttemptFailed as failure:
            asked = next(iter(response.headers.get_list("retry-after")), "")
            retry_after = parse_retry_after(asked, self._clock(), self._settings.max_retry_after)
            return Outcome(failure.code, failure.message, status, retry_after=retry_after)

    def _next_hop(self, response: httpx.Response, url: Url, hops: int) -> Url:
        status, limit = response.status_code, self._settings.max_redirects
        if_done = f"If it answers so after doing its work, add {status} to the endpoint's accepted_statuses."
        try:
            location = next(filter(None, response.headers.get_list("location")))
            target = parse_url(urljoin(url.absolute, location))
        except (StopIteration, ValueError, Invalid):
            message = f"The receiver answered {status} with no usable Location. Check the endpoint's URL."
            raise AttemptFailed(ErrorCode.REDIRECT_NOT_FOLLOWED, f"{message} {if_done}") from None
        redirect = f"The receiver answered {status} and points to {_without_query(target)}"
        remedy = "Set the endpoint's URL to the final address."
        if not limit or status not in (307, 308):
            why = "only 307 and 308 are followed" if limit else "redirects are not followed"
            raise AttemptFailed(ErrorCode.REDIRECT_NOT_FOLLOWED, f"{redirect}, but {why}. {remedy} {if_done}")
        if (url.origin.scheme, target.origin.scheme) == ("https", "http"):
            message = f"{redirect}, which is not encrypted. Check the receiver's proxy settings."
            raise AttemptFailed(ErrorCode.REDIRECT_DOWNGRADE, message)
        if hops >= limit:
            raise AttemptFailed(ErrorCode.TOO_MANY_REDIRECTS, f"{redirect}, past max_redirects ({limit}). {remedy}")
        return target


def _without_query(url: Url) -> str:
    """Shorten a URL for an error message. The query is left out because it may hold a secret."""
    return url.absolute.partition("?")[0][:200]
