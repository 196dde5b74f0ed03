"""One attempt: sign, send, follow redirects and read the reply, all within one deadline."""

import asyncio
import logging
import time
from functools import lru_cache
from typing import cast
from urllib.parse import urljoin

import httpx

from ..errors import Invalid
from ..rules.outcomes import AttemptFailed, ErrorCode, Outcome, describe_status
from ..rules.retry import parse_retry_after
from ..rules.urls import Url, parse_url
from ..storage.store import Store
from .claims import Claim
from .destination import Destination
from .excerpt import Excerpt
from .results import Result, worker_lost
from .transport import Progress
from .transport.failures import explain, out_of_time

log = logging.getLogger(__name__)


class AttemptRunner:
    """Turns a claim into a result, over any httpx transport. It touches no database.

    It calls the transport without an `httpx.AsyncClient`, whose cookies, redirects and decoding it must not have.
    """

    def __init__(self, store: Store, transport: httpx.AsyncBaseTransport) -> None:
        self._settings = settings = store.settings
        self._clock = store.clock
        self._transport = transport
        self._deadline = settings.total_timeout.total_seconds()
        self._destination = lru_cache(20_000)(lambda target: Destination(target, store.vault, settings))

    async def attempt(self, claim: Claim) -> Result:
        """Never raises: whatever happens is an outcome."""
        started_at, began = self._clock(), time.monotonic()
        if started_at + self._settings.total_timeout > claim.expires_at:
            # The process stood still after claiming, and by now another may be sending this delivery.
            return Result(claim, worker_lost(), started_at, 0)
        progress = Progress()
        try:
            outcome = await self._exchange(claim, progress)
        except AttemptFailed as failure:
            outcome = Outcome(failure.code, failure.message)
        except Exception:
            log.exception("An attempt of %s failed unexpectedly.", claim.delivery_id)
            advice = "This is a fault in the sender, not the receiver; the worker's log has the details."
            outcome = Outcome(ErrorCode.UNEXPECTED, advice)
        outcome.address = progress.address
        claim.payload = None  # so that it is not held while the result waits to be recorded
        return Result(claim, outcome, started_at, round((time.monotonic() - began) * 1000))

    async def _exchange(self, claim: Claim, progress: Progress) -> Outcome:
        destination = self._destination(claim.target)
        url, at_home, hops = destination.url, True, 0
        outcome: Outcome | None = None
        try:
            async with asyncio.timeout(self._deadline):
                while outcome is None:
                    request = destination.request(claim, url, self._clock(), progress, at_home=at_home)
                    response = await self._transport.handle_async_request(request)
                    body = cast(httpx.AsyncByteStream, response.stream)
                    try:
                        verdict = self._judge(response, url, hops)
                        if isinstance(verdict, Url):
                            url, at_home, hops = verdict, at_home and verdict.origin == url.origin, hops + 1
                        else:
                            outcome, excerpt = verdict, Excerpt(response, self._settings.max_response_bytes)
                            await excerpt.read(body)
                    finally:
                        await body.aclose()
        except TimeoutError:
            # Once the status is in, it decides; a slow body only shortens the excerpt.
            if outcome is None:
                raise out_of_time(progress.phase, url.origin, self._deadline) from None
        except httpx.TransportError as error:
            if outcome is None:
                raise explain(error, url.origin) from None
        outcome.excerpt, outcome.truncated = excerpt.text()
        return outcome

    def _judge(self, response: httpx.Response, url: Url, hops: int) -> Outcome | Url:
        status = response.status_code
        if 200 <= status < 300:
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
        try:
            location = next(filter(None, response.headers.get_list("location")))
            target = parse_url(urljoin(url.absolute, location))
        except (StopIteration, ValueError, Invalid):
            message = f"The receiver answered {status} with no usable Location. Check the endpoint's URL."
            raise AttemptFailed(ErrorCode.REDIRECT_NOT_FOLLOWED, message) from None
        # Without the query, which may hold a token.
        redirect = f"The receiver answered {status} and points to {target.absolute.partition('?')[0][:200]}"
        remedy = "Set the endpoint's URL to the final address."
        if not limit or status not in (307, 308):
            why = "only 307 and 308 are followed" if limit else "redirects are not followed"
            raise AttemptFailed(ErrorCode.REDIRECT_NOT_FOLLOWED, f"{redirect}, but {why}. {remedy}")
        if (url.origin.scheme, target.origin.scheme) == ("https", "http"):
            message = f"{redirect}, which is not encrypted. Check the receiver's proxy settings."
            raise AttemptFailed(ErrorCode.REDIRECT_DOWNGRADE, message)
        if hops >= limit:
            raise AttemptFailed(ErrorCode.TOO_MANY_REDIRECTS, f"{redirect}, past max_redirects ({limit}). {remedy}")
        return target
