"""The sync client and the async client. This module sends their requests; `operations` defines their API methods."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any, Self, TypeVar

import httpx

from .calls import Call, Listing, retry_delay
from .errors import ApiError
from .operations import Operations

T = TypeVar("T")

BASE = "/api/v1"
RETRIES = 3
TIMEOUT = 30


def _httpx_options(url: str, key: str, options: dict[str, Any]) -> dict[str, Any]:
    url, key = url.strip().rstrip("/").removesuffix(BASE), key.strip()
    if not url.lower().startswith(("http://", "https://")):
        raise ValueError("The service's URL must start with http:// or https://.")
    # The key is checked here because httpx's own error message would reveal it.
    if not (key and key.isascii() and key.isprintable()):
        raise ValueError("The API key is empty, or contains a character that is not printable ASCII.")
    headers = httpx.Headers(options.get("headers"))
    headers.update({"Authorization": f"Bearer {key}", "Content-Type": "application/json"})
    return {"timeout": TIMEOUT, **options, "base_url": url + BASE, "headers": headers}


class Client(Operations):
    """Calls a webhooks-admin service. Create one client and reuse it; threads can share it.

    After a network error or a temporary error of the service, a call is retried up to `retries` times. Other keyword
    arguments are passed to `httpx.Client`.
    """

    def __init__(self, url: str, key: str, *, retries: int = RETRIES, **httpx_options: Any) -> None:
        self._http = httpx.Client(**_httpx_options(url, key, httpx_options))
        self._retries = retries

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _perform(self, call: Call[T]) -> T:
        request, tries = call.request(self._http), 0
        while True:
            tries += 1
            try:
                return call.read(self._http.send(request), repeated=tries > 1)
            except (ApiError, httpx.RequestError) as error:
                time.sleep(retry_delay(call, error, tries, self._retries))

    def _iterate(self, listing: Listing[T]) -> Iterator[T]:
        cursor = None
        while True:
            items, cursor = self._perform(listing.page(cursor))
            yield from items
            if cursor is None:
                return


class AsyncClient(Operations):
    """The asyncio version of `Client`. Await its methods, and iterate over its `list_` methods with `async for`."""

    def __init__(self, url: str, key: str, *, retries: int = RETRIES, **httpx_options: Any) -> None:
        self._http = httpx.AsyncClient(**_httpx_options(url, key, httpx_options))
        self._retries = retries

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _perform(self, call: Call[T]) -> T:
        request, tries = call.request(self._http), 0
        while True:
            tries += 1
            try:
                return call.read(await self._http.send(request), repeated=tries > 1)
            except (ApiError, httpx.RequestError) as error:
                await asyncio.sleep(retry_delay(call, error, tries, self._retries))

    async def _iterate(self, listing: Listing[T]) -> AsyncIterator[T]:
        cursor = None
        while True:
            items, cursor = await self._perform(listing.page(cursor))
            for item in items:
                yield item
            if cursor is None:
                return
