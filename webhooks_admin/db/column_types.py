"""Column types whose stored form differs from the value that the code sees."""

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

# The vault that encrypts each engine's columns. SQLAlchemy tells a column type nothing of the engine but its dialect.
VAULTS: "WeakKeyDictionary[Dialect, Vault]" = WeakKeyDictionary()


class Instant(TypeDecorator[datetime]):
    """Microseconds since 1970, which both databases compare exactly and no time zone can touch."""

    impl = BigInteger
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> int | None:
        return None if value is None else to_micros(value)

    def process_result_value(self, value: int | None, dialect: Dialect) -> datetime | None:
        return None if value is None else from_micros(value)


class Numbers(TypeDecorator[tuple[int, ...]]):
    """A few whole numbers, as text. Unlike JSON they are read as a tuple, which can be hashed."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: tuple[int, ...] | None, dialect: Dialect) -> str:
        return " ".join(map(str, value or ()))

    def process_result_value(self, value: str | None, dialect: Dialect) -> tuple[int, ...]:
        return tuple(map(int, value.split())) if value else ()


class Id(TypeDecorator[str]):
    """An id in one of the large tables. PostgreSQL stores its 32 digits as a `uuid`, in 16 bytes instead of 37.

    The code always sees the text, with its prefix. A column can also be compared with the start of an id, such as
    `id_floor` makes. Text that is no id of this kind sorts before every id, and equals none.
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
    """Text that is stored encrypted, and so can be neither searched nor sorted in SQL."""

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
