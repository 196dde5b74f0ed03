"""Column types that keep secrets from whoever may not see them.

A URL beyond its origin may be a whole credential, as Slack's are, and a template may hold a key. While the web process
answers somebody who may not see secrets, these columns are read in their safe form, by every query. So a page, an
export or a route cannot show them by forgetting a check. `web/disclosure.py` decides who that is. Workers and commands
always read the whole values. They are stored encrypted.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from sqlalchemy import Dialect, TypeDecorator

from ..protocol.urls import MASK, origin_of
from .column_types import EncryptedJson, EncryptedText

_may_see_secrets: ContextVar[Callable[[], bool]] = ContextVar("may_see_secrets", default=lambda: True)


def secrets_are_visible() -> bool:
    return _may_see_secrets.get()()


@contextmanager
def secrets_visible_if(may_see: Callable[[], bool]) -> Iterator[None]:
    """`may_see` is called only when a secret column is used, so a request that uses none does not pay for it."""
    previous = _may_see_secrets.set(may_see)
    try:
        yield
    finally:
        _may_see_secrets.reset(previous)


class _SecretColumn(TypeDecorator[Any]):
    def safe_form(self, value: Any) -> Any:
        raise NotImplementedError

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return value if not value or secrets_are_visible() else self.safe_form(value)

    def process_bind_param(self, value: Any, dialect: Dialect) -> Any:
        # A write could store the safe form in place of the secret.
        if value is not None and not secrets_are_visible():
            raise PermissionError("A secret column was written for somebody who may not see it.")
        return value


class SecretUrl(_SecretColumn):
    """Its safe form is the origin."""

    impl = EncryptedText
    cache_ok = True

    def safe_form(self, value: str) -> str:
        return origin_of(value)


class SecretText(_SecretColumn):
    """Its safe form says only that there is a text."""

    impl = EncryptedText
    cache_ok = True

    def safe_form(self, value: str) -> str:
        return MASK


class OAuthOptions(_SecretColumn):
    """Its safe form has only the origin of `token_url`."""

    impl = EncryptedJson
    cache_ok = True

    def safe_form(self, value: dict[str, Any]) -> dict[str, Any]:
        return {**value, "token_url": origin_of(value["token_url"])}
