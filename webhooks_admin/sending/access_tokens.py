"""Fetches and caches an endpoint's OAuth access token."""

import asyncio
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, cast

import httpx
import msgspec

from ..protocol.oauth import OAuth
from ..protocol.outcomes import (
    NOT_RETRIED,
    SENDING_SIDE_ERRORS,
    TOKEN_SERVER_ANSWERED,
    AttemptFailed,
    ErrorCode,
    Outcome,
    status_phrase,
)
from ..protocol.urls import parse_url
from .destination import Destination
from .excerpt import Excerpt
from .transport import PinnedTransport, Progress
from .transport.failures import explain, out_of_time, with_withheld_certificate
from .transport.progress import Phase

_MAX_REPLY = 64 << 10
_TOKEN = re.compile(r"[!-~]+")
_ERROR = re.compile(r"[ -~]{1,100}")
_FOR_EVER = 10**9  # seconds
_NOT_CALLED = "so the receiver was not called"
_TOKEN_REFUSED = (
    "The token server gave a token, and the receiver refused it with {status}. The retry gets a new one. "
    "If that fails too, check the endpoint's scope and audience, and that the receiver has the current secret."
)


class TokenSource:
    """Provides one endpoint's access token. Attempts that need a new one at the same time share a single request."""

    def __init__(
        self, oauth: OAuth, destination: Destination, transport: httpx.AsyncBaseTransport, clock: Callable[[], datetime]
    ) -> None:
        self._oauth = oauth
        self._url = parse_url(oauth.token_url)
        self._same_origin = self._url.origin == destination.url.origin
        self._destination = destination
        self._transport = transport
        self._clock = clock
        self._token: str | None = None
        self._renew_at = clock()
        self._fetching: asyncio.Task[str | AttemptFailed] | None = None
        self._progress = Progress(destination.tenant)

    async def token(self, progress: Progress) -> str:
        """Return a valid access token. `progress` belongs to the attempt that is asking."""
        progress.phase = Phase.UNKNOWN
        if not (self.kept() or self._fetching) and isinstance(self._transport, PinnedTransport):
            # The shared fetch cannot pause an attempt's deadline, so any waiting inside this worker is done here.
            try:
                await self._transport.prepare(self._request(), progress)
            except httpx.TransportError as error:
                raise self._no_token(explain(error, self._url.origin)) from None
        if token := self.kept():
            return token
        self._fetching = self._fetching or asyncio.create_task(self._fetch())
        # The shield keeps one attempt's deadline from cancelling the fetch for the other attempts.
        answer = await asyncio.shield(self._fetching)
        if isinstance(answer, AttemptFailed):
            raise AttemptFailed(answer.code, answer.message)
        return answer

    def discard(self, token: str) -> None:
        """Forget an access token that the receiver refused, unless a newer one has already replaced it."""
        if token == self._token:
            self._token = None

    def out_of_time(self, progress: Progress) -> AttemptFailed:
        """Return the failure for an attempt whose deadline passed before it had an access token."""
        phase = self._progress.phase if progress.phase is Phase.UNKNOWN else progress.phase
        return self._no_token(out_of_time(phase, self._url.origin, self._destination.timeout))

    def kept(self) -> str | None:
        """Return the access token of an earlier fetch, unless it has expired or was refused."""
        return self._token if self._clock() < self._renew_at else None

    async def _fetch(self) -> str | AttemptFailed:
        asked_at = self._clock()
        try:
            async with asyncio.timeout(self._destination.timeout):
                status, answer = await self._ask()
        except TimeoutError:
            return self.out_of_time(self._progress)
        except httpx.TransportError as error:
            return self._no_token(explain(error, self._url.origin))
        finally:
            self._fetching = None
        token = answer.get("access_token")
        if not (200 <= status < 300 and isinstance(token, str) and _TOKEN.fullmatch(token)):
            return self._refusal(status, answer.get("error"))
        lifetime = _lifetime(answer.get("expires_in"))
        # The access token is renewed a little early, so that it does not expire on its way to the receiver.
        self._token, self._renew_at = token, asked_at + timedelta(seconds=lifetime - min(30, lifetime / 10))
        return token

    def _request(self) -> httpx.Request:
        oauth = self._oauth
        form = {"grant_type": "client_credentials", "scope": oauth.scope, "audience": oauth.audience}
        headers = {
            "Accept": "application/json",
            "Accept-Encoding": "identity",
            "User-Agent": self._destination.user_agent,
        }
        if oauth.auth_method == "post":
            form |= {"client_id": oauth.client_id, "client_secret": oauth.client_secret}
        else:
            headers["Authorization"] = oauth.basic_authorization()
        return httpx.Request(
            "POST",
            self._url.absolute,
            headers=headers,
            data={name: value for name, value in form.items() if value},
            extensions=self._destination.extensions(self._url, self._progress, same_origin=self._same_origin),
        )

    async def _ask(self) -> tuple[int, dict[str, Any]]:
        """Return the token server's status and JSON object. The object is empty if the reply cannot be parsed."""
        response = await self._transport.handle_async_request(self._request())
        body = Excerpt(response, _MAX_REPLY)
        try:
            await body.read(cast(httpx.AsyncByteStream, response.stream))
        finally:
            await response.aclose()
        try:
            return response.status_code, msgspec.json.decode(body.text()[0], type=dict[str, Any])
        except (msgspec.DecodeError, RecursionError):
            return response.status_code, {}

    def _refusal(self, status: int, error: object) -> AttemptFailed:
        """Describe a reply without an access token. Only its `error` code is quoted, as the rest may hold secrets."""
        said = f"{TOKEN_SERVER_ANSWERED} {status_phrase(status)}"
        if isinstance(error, str) and _ERROR.fullmatch(error) and self._oauth.client_secret not in error:
            said += f' with the error "{self._destination.mask.apply(error)}"'
        elif 200 <= status < 300:
            said += " without a usable access_token in up to 64 KiB of JSON"
        advice = "client_id, client_secret, scope and auth_method" if status in (400, 401, 403) else "token_url"
        message = f"{said}, {_NOT_CALLED}."
        return self._failed(ErrorCode.OAUTH, f"{message} Check the endpoint's {advice}.", status)

    def _no_token(self, failure: AttemptFailed) -> AttemptFailed:
        # The guard's refusals and errors on the sending side keep their codes, which decide retrying and disabling.
        code = failure.code if failure.code in NOT_RETRIED | SENDING_SIDE_ERRORS else ErrorCode.OAUTH
        message = f"No token came from the token server {self._url.origin.host}, {_NOT_CALLED}."
        return self._failed(code, f"{message} {failure.message}")

    def _failed(self, code: ErrorCode, message: str, status: int | None = None) -> AttemptFailed:
        withheld = self._destination.has_certificate and not self._same_origin
        return AttemptFailed(code, with_withheld_certificate(message, status) if withheld else message)


class Bearer:
    """One attempt's access token. If the receiver answers 401 to a kept one, the attempt gets a new one, once."""

    def __init__(self, source: TokenSource) -> None:
        self._source = source
        self._may_renew = bool(source.kept())
        self._is_renewing = False
        self.token: str | None = None

    async def obtain(self, progress: Progress) -> str:
        try:
            self.token = self.token or await self._source.token(progress)
        except AttemptFailed as failure:
            raise self._no_token(failure) from None
        return self.token

    def should_resend(self, outcome: Outcome) -> bool:
        """Drop the token if the receiver refused it, and return whether to send again with a new one."""
        if not self.token or (status := outcome.status_code) not in (401, 403):
            return False
        self._source.discard(self.token)
        if outcome.accepted:
            return False
        if status == 401 and self._may_renew:
            self.token, self._may_renew, self._is_renewing = None, False, True
            return True
        outcome.error_message = _TOKEN_REFUSED.format(status=status_phrase(status))
        return False

    def out_of_time(self, progress: Progress) -> AttemptFailed:
        return self._no_token(self._source.out_of_time(progress))

    def _no_token(self, failure: AttemptFailed) -> AttemptFailed:
        if not self._is_renewing:
            return failure
        again = f"{_NOT_CALLED} again after its 401 to the earlier token"
        return AttemptFailed(failure.code, failure.message.replace(_NOT_CALLED, again))


def _lifetime(expires_in: object) -> float:
    """Return `expires_in` in seconds, even if it is a string. Without it, an access token is used until refused."""
    try:
        seconds = msgspec.convert(expires_in, float, strict=False)
    except msgspec.ValidationError:
        return _FOR_EVER
    return min(seconds, _FOR_EVER) if seconds > 0 else 0
