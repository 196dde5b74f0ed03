"""Decorators that let one function define a method for both the sync client and the async client.

The decorated function only describes a request, by returning a `Call[T]` or a `Listing[T]`. The resulting method passes
that description to its client, which sends the request. Type checkers see the right return type for each client.
"""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import wraps
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

from .calls import Call, Listing

P = ParamSpec("P")
T = TypeVar("T")


class _SyncClient(Protocol):
    def _perform(self, call: Call[T]) -> T: ...


class _AsyncClient(Protocol):
    async def _perform(self, call: Call[T]) -> T: ...


def _method(describe: Callable[..., Any], sender_name: str, client: object) -> Any:
    @wraps(describe)
    def method(self: object, *arguments: Any, **options: Any) -> Any:
        return getattr(self, sender_name)(describe(self, *arguments, **options))

    return method if client is None else MethodType(method, client)


class operation(Generic[P, T]):
    """Turns a function that returns a `Call` into a method that sends the request and returns its result."""

    def __init__(self, describe: Callable[Concatenate[Any, P], Call[T]]) -> None:
        self.describe = describe

    @overload
    def __get__(self, client: _SyncClient, owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, client: _AsyncClient, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, client: object, owner: type) -> Any:
        return _method(self.describe, "_perform", client)


class listing(Generic[P, T]):
    """Turns a function that returns a `Listing` into a method that iterates over the items of all its pages."""

    def __init__(self, describe: Callable[Concatenate[Any, P], Listing[T]]) -> None:
        self.describe = describe

    @overload
    def __get__(self, client: _SyncClient, owner: type) -> Callable[P, Iterator[T]]: ...
    @overload
    def __get__(self, client: _AsyncClient, owner: type) -> Callable[P, AsyncIterator[T]]: ...
    def __get__(self, client: object, owner: type) -> Any:
        return _method(self.describe, "_iterate", client)
