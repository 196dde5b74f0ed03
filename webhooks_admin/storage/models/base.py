"""What every table shares: column types and the naming of constraints."""

from datetime import datetime
from typing import Annotated, Any, ClassVar

from sqlalchemy import JSON, BigInteger, Dialect, Index, MetaData, Text, TextClause, TypeDecorator, text
from sqlalchemy.orm import DeclarativeBase

from ...rules.times import from_micros, to_micros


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


# Text that is indexed: it sorts byte by byte on PostgreSQL too, whatever the locale.
Key = Annotated[str, Text]
Count = Annotated[int, BigInteger]


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
            "ck": "ck_%(table_name)s_%(constraint_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: Text,
        Key: Text().with_variant(Text(collation="C"), "postgresql"),
        Count: BigInteger,
        datetime: Instant,
        list[str]: JSON,
    }


def partial_index(name: str, *columns: str | TextClause, where: str, unique: bool = False) -> Index:
    return Index(name, *columns, unique=unique, sqlite_where=text(where), postgresql_where=text(where))
