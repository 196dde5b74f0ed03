"""One attempt: make the body, then within one deadline get a token, sign, send, follow redirects and read the reply."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Collection
from datetime import datetime
from typing import cast
from urllib.parse import urljoin

import httpx

from ..db.store import Store
from ..errors import Invalid
from ..protocol.masking import long_enough
from ..protocol.outcomes import AttemptFailed, ErrorCode, Outcome, describe_status
from ..protocol.retry import parse_retry_after
from ..protocol.urls import Url, parse_url
from ..shaping.rendering import renderer, rendering_of
from ..shaping.templates import TemplateFailed
from ..signing.schemes import forget_keys
from .access_tokens import TokenSource
from .claim import Claim, Target
from .deadline import Deadline
from .destination import Destination, forget_origins
from .excerpt import Excerpt
from .results import Result, worker_lost
from .transport import PinnedTransport, Progress
from .transport.failures import explain, out_of_time

log = logging.getLogger(__name__)

_LONGEST_RENDERING = 10  # seconds, its wait included: half of what a claim lasts beyond the attempt's deadline
_NOT_RENDERED = (
    "The worker did not get to this endpoint's template in time, so nothing was sent. "
    "Its tenant's templates are slow or many, or the worker is short of CPU."
)
_MOST_PREPARED = 20_000
_TOKEN_REFUSED = (
    "The token server gave a token, and the receiver refused it with 401 Unauthorized. The retry gets a new one. "
    "If that fails too, check the endpoint's scope and audience, and that the receiver has the current secret."
)


class AttemptRunner:
    """Turns a claim into a result, over any httpx transport. It touches no database.

    It calls the transport without an `httpx.AsyncClient`, whose cookies, redirects and decoding it must not have.
    """

    def __init__(self, store: Store, transport: httpx.AsyncBaseTransport) -> None:
        self._settings = store.settings
        self._vault = store.vault
        self._clock = store.clock
        self._transport = transport
        self._prepared: OrderedDict[Target, tuple[Destination, TokenSource | None]] = OrderedDict()

    async def attempt(self, claim: Claim) -> Result:
        """Never raises: whatever happens is an outcome."""
        started_at, began = self._clock(), time.monotonic()
        if self._is_too_late(claim, started_at):
            return Result(claim, worker_lost(), started_at, 0)
        progress = Progress()
        try:
            claim.open()
            if claim.target.template:
                await self._render(claim, claim.target.template)
            outcome = await self._exchange(claim, started_at, progress)
        except AttemptFailed as failure:
            outcome = failure.outcome()
        except Exception:
            log.exception("An attempt of %s failed unexpectedly.", claim.delivery_id)
            advice = "This is a fault in the sender, not the receiver; the worker's log has the details."
            outcome = Outcome(ErrorCode.UNEXPECTED, advice)
        outcome.address = progress.address
        claim.payload = None  # so that it is not held while the result waits to be recorded
        return Result(claim, outcome, started_at, round((time.monotonic() - began) * 1000))

    def _is_too_late(self, claim: Claim, now: datetime) -> bool:
        """If the process stood still after claiming, another may be sending this delivery before this attempt ends."""
        return now + self._settings.attempt_timeout(claim.target.timeout) > claim.expires_at

    async def _render(self, claim: Claim, template: str) -> None:
        """Puts the template's output in the payload's place."""
        if claim.payload is None:
            raise RuntimeError(f"{claim.message_id} has no payload")
        tenant, as_json = claim.target.tenant, self._prepare(claim.target)[0].promises_json
        message = claim.message_id, claim.event_type, claim.payload
        rendered = renderer.submit(tenant, rendering_of(template, tenant, *message, self._settings, as_json=as_json))
        try:
            claim.payload = await asyncio.wait_for(asyncio.wrap_future(rendered), _LONGEST_RENDERING)
        except TemplateFailed as failure:
            raise AttemptFailed(ErrorCode.TEMPLATE, f"The template {failure.problem} Nothing was sent.") from None
        except TimeoutError:
            raise AttemptFailed(ErrorCode.UNEXPECTED, _NOT_RENDERED) from None
        if self._is_too_late(claim, self._clock()):
            raise AttemptFailed(ErrorCode.UNEXPECTED, _NOT_RENDERED)
        if claim.slot:
            claim.slot.rendered = len(claim.payload)

    async def forget(self, tenants: Collection[str] | None) -> None:
        """Their secrets, tokens and connections; with None, everybody's. Other tenants keep their own."""
        for target in [target for target in self._prepared if tenants is None or target.tenant in tenants]:
            del self._prepared[target]
        forget_keys()
        forget_origins()
        if isinstance(self._transport, PinnedTransport):
            self._transport.keep_only({destination.route for destination, _ in self._prepared.values()})

    def _prepare(self, target: Target) -> tuple[Destination, TokenSource | None]:
        if prepared := self._prepared.get(target):
            self._prepared.move_to_end(target)
            return prepared
        destination = Destination(target, self._vault, self._settings)
        oauth = destination.oauth
        tokens = TokenSource(oauth, destination, self._transport, self._clock) if oauth else None
        if len(self._prepared) >= _MOST_PREPARED:
            self._prepared.popitem(last=False)
        self._prepared[target] = destination, tokens
        return destination, tokens

    async def _exchange(self, claim: Claim, now: datetime, progress: Progress) -> Outcome:
        destination, tokens = self._prepare(claim.target)
        destination.check_signable()
        url, at_home, hops, token = destination.url, True, 0, None
        outcome: Outcome | None = None
        try:
            with Deadline(destination.timeout):
                if tokens:
                    token = await tokens.token()
                while outcome is None:
                    request = destination.request(claim, url, now, token, progress, at_home=at_home)
                    response = await self._transport.handle_async_request(request)
                    body = cast(httpx.AsyncByteStream, response.stream)
                    try:
                        verdict = self._judge(response, claim.target, url, hops)
                        if isinstance(verdict, Url):
                            url, at_home, hops = verdict, at_home and verdict.origin == url.origin, hops + 1
                        else:
                            outcome, excerpt = verdict, Excerpt(response, self._settings.max_response_bytes)
                            await excerpt.read(body)
                    finally:
                        await body.aclose()
        except (TimeoutError, httpx.TransportError) as error:
            if tokens and not token:
                raise tokens.out_of_time() from None
            # Once the status is in, it decides; a slow body only shortens the excerpt.
            if outcome is None:
                late = out_of_time(progress.phase, url.origin, destination.timeout)
                outcome = (late if isinstance(error, TimeoutError) else explain(error, url.origin)).outcome()
        if outcome.status_code:
            outcome.excerpt, outcome.truncated = excerpt.text()
            mask = destination.mask.also(long_enough([token])) if token else destination.mask
            if mask and outcome.excerpt:
                outcome.excerpt = mask.apply(outcome.excerpt, truncated=outcome.truncated)
        if tokens and token and at_home and outcome.status_code == 401:
            tokens.refused(token)
            outcome.error_message = outcome.error_message and _TOKEN_REFUSED
        if hops and outcome.error_message:
            outcome.error_message += f" This was after a redirect to {_without_query(url)}"
        return outcome

    def _judge(self, response: httpx.Response, target: Target, url: Url, hops: int) -> Outcome | Url:
        """The outcome, or the URL to follow."""
        status = response.status_code
        if 200 <= status < 300 or status in target.accepted_statuses:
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
    """For a message. The query may hold a token."""
    return url.absolute.partition("?")[0][:200]
