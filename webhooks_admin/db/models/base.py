"""The base class of all models, which maps annotations to column types and gives constraints their names."""

from datetime import datetime
from typing import Annotated, Any, ClassVar

from sqlalchemy import JSON, BigInteger, Index, MetaData, Text, TextClause, text
from sqlalchemy.orm import DeclarativeBase

from ..column_types import Instant

# `Key` is for indexed text. It sorts byte by byte on PostgreSQL as it does on SQLite, whatever the database's locale.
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
    """Define an index that covers only the rows that match the SQL condition `where`.

    A query can use the index only if its own conditions imply `where` with literal values, not with bound parameters.
    """
    return Index(name, *columns, unique=unique, sqlite_where=text(where), postgresql_where=text(where))
