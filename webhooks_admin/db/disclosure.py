"""Encrypted column types that hide their secret parts from users who may not see secrets.

The path of a URL can be a credential, as in Slack's webhook URLs, and a template can contain a key. While the web
process handles a request from a user who may not see secrets, every query returns these columns in a redacted "safe
form". A page, an export or an API route therefore cannot leak them by forgetting a check.

`web/disclosure.py` decides who may see secrets. Workers and commands always read the full values.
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
    """Return whether the current request or thread may read the full values of secret columns."""
    return _may_see_secrets.get()()


@contextmanager
def secrets_visible_if(may_see: Callable[[], bool]) -> Iterator[None]:
    """Within the block, return the full values of secret columns only if `may_see()` is true.

    `may_see` is called only when a secret column is read or written, so other requests do not pay for the check.
    """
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
        # This user has read only the safe form, so a write could overwrite the real secret with the safe form.
        if value is not None and not secrets_are_visible():
            raise PermissionError("A secret column was written for somebody who may not see it.")
        return value


class SecretUrl(_SecretColumn):
    """An encrypted URL. A user who may not see secrets reads only its scheme, host and port."""

    impl = EncryptedText
    cache_ok = True

    def safe_form(self, value: str) -> str:
        return origin_of(value)


class SecretText(_SecretColumn):
    """Encrypted text. A user who may not see secrets reads `MASK` in place of any non-empty text."""

    impl = EncryptedText
    cache_ok = True

    def safe_form(self, value: str) -> str:
        return MASK


class OAuthOptions(_SecretColumn):
    """Encrypted OAuth options. A user who may not see secrets reads only the origin of their `token_url`."""

    impl = EncryptedJson
    cache_ok = True

    def safe_form(self, value: dict[str, Any]) -> dict[str, Any]:
        return {**value, "token_url": origin_of(value["token_url"])}
