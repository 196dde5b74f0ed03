"""Encrypted column types that hide their secret parts from users who may not see secrets.

The path of a URL can be a credential, as in Slack's webhook URLs, and a template can contain a key. While the web
process handles a request from a user who may not see secrets, every query returns these columns in a redacted "safe
form". A page, an export or an API route therefore cannot leak them by forgetting a check.

`web/disclosure.py` decides who may see secrets. Workers and commands always read the full values.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from sqlalchemy import Dialect, TypeDecorator

from ..protocol.urls import MASK, origin_of
from .column_types import EncryptedJson, EncryptedPayload, EncryptedText


class Reader(NamedTuple):
    """What the user for whom data is being read may see. Each function is called only when its answer is needed."""

    may_see_secrets: Callable[[], bool]
    may_see_retracted: Callable[[], bool]  # The payloads and replies of retracted messages, which customers may not.
    may_see_payloads: Callable[[], bool]  # Any payload or reply, which support operators may not.


UNRESTRICTED = Reader(lambda: True, lambda: True, lambda: True)
_reader = ContextVar("reader", default=UNRESTRICTED)


def secrets_are_visible() -> bool:
    """Return whether the current request or thread may read the full values of secret columns."""
    return _reader.get().may_see_secrets()


def payloads_are_visible() -> bool:
    """Return whether the current request or thread may read payloads and receivers' replies."""
    return _reader.get().may_see_payloads()


def retracted_is_hidden() -> bool:
    """Return whether the current request may not read the payloads and replies of retracted messages."""
    return not _reader.get().may_see_retracted()


@contextmanager
def reading_as(reader: Reader) -> Iterator[None]:
    """Within the block, hide whatever `reader` may not see."""
    previous = _reader.set(reader)
    try:
        yield
    finally:
        _reader.reset(previous)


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


class GuardedPayload(TypeDecorator[bytes]):
    """An encrypted payload. It has no safe form, so reading it for a user who may not see payloads is an error."""

    impl = EncryptedPayload
    cache_ok = True

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> bytes | None:
        if value is not None and not payloads_are_visible():
            raise PermissionError("A payload was read for somebody who may not see it.")
        return value


class OAuthOptions(_SecretColumn):
    """Encrypted OAuth options. A user who may not see secrets reads only the origin of their `token_url`."""

    impl = EncryptedJson
    cache_ok = True

    def safe_form(self, value: dict[str, Any]) -> dict[str, Any]:
        return {**value, "token_url": origin_of(value["token_url"])}
