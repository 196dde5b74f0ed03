"""One attempt: sign, send, follow redirects and read the reply, all within one deadline."""

import asyncio
import codecs
import logging
import time
import zlib
from functools import lru_cache
from urllib.parse import urljoin

import httpx

from ..errors import Invalid
from ..rules.outcomes import AttemptFailed, ErrorCode, Outcome, describe_status
from ..rules.retry import parse_retry_after
from ..rules.urls import Url, parse_url
from ..storage.store import Store
from .claims import Claim
from .destination import Destination
from .results import Result, worker_lost
from .transport import ReplyBody, Trace
from .transport.failures import out_of_time

log = logging.getLogger(__name__)

_COMPRESSIONS = ("gzip", "x-gzip", "deflate", "br", "zstd")


class AttemptRunner:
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
        trace = Trace()
        try:
            outcome = await self._exchange(claim, trace)
        except AttemptFailed as failure:
            outcome = Outcome(failure.code, failure.message)
        except Exception:
            log.exception("An attempt of %s failed unexpectedly.", claim.delivery_id)
            advice = "This is a fault in the sender, not the receiver; the worker's log has the details."
            outcome = Outcome(ErrorCode.UNEXPECTED, advice)
        outcome.address = trace.address
        claim.payload = None  # so that it is not held while the result waits to be recorded
        return Result(claim, outcome, started_at, round((time.monotonic() - began) * 1000))

    async def _exchange(self, claim: Claim, trace: Trace) -> Outcome:
        destination = self._destination(claim.target)
        url, at_home, hops = destination.url, True, 0
        outcome: Outcome | None = None
        body: ReplyBody
        try:
            async with asyncio.timeout(self._deadline):
                while outcome is None:
                    request = destination.request(claim, url, self._clock(), trace, at_home=at_home)
                    response = await self._transport.handle_async_request(request)
                    assert isinstance(response.stream, ReplyBody)
                    body = response.stream
                    try:
                        verdict = self._judge(response, url, hops)
                        if isinstance(verdict, Url):
                            url, at_home, hops = verdict, at_home and verdict.origin == url.origin, hops + 1
                        else:
                            outcome = verdict
                            await body.wait()
                    finally:
                        body.release()
        except TimeoutError:
            # Once the status is in, it decides; a slow body only shortens the excerpt.
            if outcome is None:
                raise out_of_time(trace.phase, url.origin, self._deadline) from None
        outcome.excerpt, outcome.truncated = self._excerpt(response, body)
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

    def _excerpt(self, response: httpx.Response, body: ReplyBody) -> tuple[str, bool]:
        limit = self._settings.max_response_bytes
        content, whole = bytes(body.received), body.complete
        if content and response.headers.get("content-encoding", "").lower() in _COMPRESSIONS:
            inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # gzip or zlib; the others leave no excerpt
            try:
                content, whole = inflater.decompress(content, limit + 1), inflater.eof and not inflater.unused_data
            except zlib.error:
                content, whole = b"", False
        whole = whole and len(content) <= limit
        # Not final after a cut, so that half a character is dropped and not shown as a broken one.
        text, _ = codecs.utf_8_decode(content[:limit], "replace", whole)
        return text.replace("\0", "\ufffd"), not whole
