"""Sends pulled deliveries to the forwarder's receiver, and follows whether that receiver is up."""

import asyncio
import contextlib
import time
from collections.abc import Callable

import httpx

from .deliveries import MAX_EXCERPT, PulledDelivery, is_final_status, log

FAILURES_UNTIL_DOWN = 5
# These statuses say that the receiver can take no webhook now. Any other is its verdict on one webhook, and a run of
# webhooks that it refuses must not hold back those that it would accept.
UNAVAILABLE = {429, 502, 503, 504}

# These are in seconds.
CONNECT_INTERVAL = 0.25
MIN_PAUSE = 1
MAX_PAUSE = 60
KEEP_ALIVE = 1  # This is shorter than that of common servers, so none closes a connection just as it is used again.


class NoResponse(Exception):
    """The receiver gave no usable response. `status_code` is what a gateway would answer in its place."""

    def __init__(self, status_code: int, cause: str, *, sent: bool = True) -> None:
        super().__init__(f"webhooks-forward {cause}.")
        self.status_code, self.sent = status_code, sent


class Receiver:
    """The URL that deliveries are forwarded to. Requests use no proxy, keep no cookies and follow no redirects."""

    def __init__(self, url: httpx.URL, timeout: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.address = url.netloc.decode()  # The rest of a URL may hold a secret, so only this is printed.
        self._url, self._timeout, self._clock = url, timeout, clock
        self._tls = httpx.create_ssl_context() if url.scheme == "https" else None
        limits = httpx.Limits(max_connections=None, keepalive_expiry=KEEP_ALIVE)
        self._http = httpx.AsyncClient(verify=self._tls or False, limits=limits, timeout=None, trust_env=False)
        self._connects: bool | None = None  # Whether the last try to connect succeeded.
        self._failures = 0  # How many deliveries in a row found the receiver unavailable.
        self._failing_since = self._paused_until = 0.0

    async def aclose(self) -> None:
        await self._http.aclose()

    @property
    def is_down(self) -> bool:
        return self._failures >= FAILURES_UNTIL_DOWN

    @property
    def pause_left(self) -> float:
        return max(self._paused_until - self._clock(), 0)

    async def wait_until_ready(self) -> None:
        """Return once another delivery is worth trying. Finding that out costs no delivery an attempt."""
        while True:
            if not self.pause_left:
                if self.is_down or not self._connects:
                    await self._try_connecting()
                if self._connects:
                    return
            await asyncio.sleep(CONNECT_INTERVAL)

    async def send(self, delivery: PulledDelivery) -> None:
        """Send a delivery, and set the response as its result. Raise `NoResponse` if there is none."""
        request = httpx.Request("POST", self._url, headers=delivery.headers, content=delivery.body.encode())
        deadline = asyncio.get_running_loop().time() + self._timeout
        try:
            async with asyncio.timeout_at(deadline):
                response = await self._http.send(request, stream=True)
        except httpx.ConnectError as error:
            self._note_connection(error)
            raise NoResponse(502, "could not connect to the receiver", sent=False) from error
        except TimeoutError:
            raise NoResponse(504, f"got no response from the receiver within {self._timeout:g} s") from None
        except httpx.HTTPError as error:
            raise NoResponse(502, "got no valid response from the receiver") from error
        self._note_connection(None)
        excerpt = await _read_excerpt(response, deadline)
        if not is_final_status(response.status_code):
            raise NoResponse(502, f"got the invalid status {response.status_code} from the receiver")
        delivery.set_result(response.status_code, excerpt)
        if response.status_code in UNAVAILABLE and (asked := response.headers.get("Retry-After", "")).isdecimal():
            self._pause(float(asked))

    def note_result(self, delivery: PulledDelivery) -> None:
        if delivery.status_code not in UNAVAILABLE:
            if self.is_down:
                log.info("The receiver is back.")
                self._paused_until = 0
            self._failures = 0
            return
        self._failures += 1
        if self._failures == FAILURES_UNTIL_DOWN:
            log.warning("The receiver seems to be down. One delivery at a time is tried until it is back.")
            self._failing_since = self._clock()
        if self.is_down:
            # Pausing for as long as the outage has lasted doubles the pause with each try.
            self._pause(max(self._clock() - self._failing_since, MIN_PAUSE))

    def _pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, self._clock() + min(seconds, MAX_PAUSE))

    async def _try_connecting(self) -> None:
        host, port = self._url.raw_host.decode(), self._url.port or (443 if self._tls else 80)
        try:
            async with asyncio.timeout(self._timeout):
                _, connection = await asyncio.open_connection(host, port, ssl=self._tls)
        except OSError as error:
            self._note_connection(error)
        else:
            connection.transport.abort()
            self._note_connection(None)

    def _note_connection(self, error: Exception | None) -> None:
        if error and self._connects is not False:
            cause = str(error) or type(error).__name__
            log.warning("Cannot connect to %s, so nothing is pulled until it is up. (%s)", self.address, cause)
        elif not error and self._connects is False:
            log.info("The receiver at %s accepts connections.", self.address)
        self._connects = error is None


async def _read_excerpt(response: httpx.Response, deadline: float) -> str:
    """Return the start of the body. The status has decided the result, so a slow or broken body is only cut short."""
    body = b""
    with contextlib.suppress(TimeoutError, httpx.HTTPError):
        async with contextlib.aclosing(response), asyncio.timeout_at(deadline):
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) >= MAX_EXCERPT:
                    break
    return body[:MAX_EXCERPT].decode(errors="replace")
