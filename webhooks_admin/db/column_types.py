"""SQLAlchemy column types that convert between a Python value and a different stored form."""

import re
from datetime import datetime
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import msgspec
from sqlalchemy import BigInteger, ColumnElement, Dialect, LargeBinary, Text, TypeDecorator, Uuid, literal_column
from sqlalchemy.types import TypeEngine

from ..values.times import from_micros, to_micros
from .dialects import IdAsText

if TYPE_CHECKING:
    from .vault import Vault

# The vault that encrypts each engine's columns. The key is the engine's dialect object, because that is all that
# SQLAlchemy passes to a column type.
VAULTS: "WeakKeyDictionary[Dialect, Vault]" = WeakKeyDictionary()


class Instant(TypeDecorator[datetime]):
    """A point in time, stored as microseconds since 1970 so that it compares exactly and has no time zone."""

    impl = BigInteger
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> int | None:
        return None if value is None else to_micros(value)

    def process_result_value(self, value: int | None, dialect: Dialect) -> datetime | None:
        return None if value is None else from_micros(value)


class Numbers(TypeDecorator[tuple[int, ...]]):
    """A tuple of integers, stored as text separated by spaces. Unlike a JSON list, the tuple can be hashed."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: tuple[int, ...] | None, dialect: Dialect) -> str:
        return " ".join(map(str, value or ()))

    def process_result_value(self, value: str | None, dialect: Dialect) -> tuple[int, ...]:
        return tuple(map(int, value.split())) if value else ()


class Id(TypeDecorator[str]):
    """A prefixed id such as `msg_…` in a large table. PostgreSQL stores it as a `uuid`, in 16 bytes instead of 37.

    Python code always sees the full text with its prefix. The column can also be compared with the beginning of an id,
    such as the result of `id_floor`. On PostgreSQL, text that is not an id with this prefix is converted to all zeros,
    so it sorts before every id and equals no id.
    """

    impl = Text
    cache_ok = True

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self.prefix = prefix

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return dialect.type_descriptor(Uuid(as_uuid=False) if dialect.name == "postgresql" else Text())

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        if value is None or dialect.name != "postgresql":
            return value
        match = re.fullmatch(rf"{self.prefix}_([0-9a-f]{{0,32}})", value)
        return (match[1] if match else "").ljust(32, "0")

    def column_expression(self, column: ColumnElement[str]) -> ColumnElement[str]:
        return IdAsText(column, literal_column(f"'{self.prefix}_'"))


class EncryptedText(TypeDecorator[str]):
    """Text that is stored encrypted. SQL can neither search nor sort such a column."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> bytes | None:
        return None if value is None else VAULTS[dialect].encrypt_text(value)

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> str | None:
        return None if value is None else VAULTS[dialect].decrypt_text(value)


class EncryptedJson(TypeDecorator[Any]):
    impl = EncryptedText
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else msgspec.json.encode(value).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else msgspec.json.decode(value)


class EncryptedPayload(TypeDecorator[bytes]):
    """Bytes that are stored compressed and then encrypted."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: bytes | None, dialect: Dialect) -> bytes | None:
        return None if value is None else VAULTS[dialect].encrypt_payload(value)

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> bytes | None:
        return None if value is None else VAULTS[dialect].decrypt_payload(value)
