"""What every table shares: the types of its annotations, and the naming of constraints."""

from datetime import datetime
from typing import Annotated, Any, ClassVar

from sqlalchemy import JSON, BigInteger, Index, MetaData, Text, TextClause, text
from sqlalchemy.orm import DeclarativeBase

from ..column_types import Instant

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
    """A query can use it only if its own conditions imply `where`, and do so without a bound value."""
    return Index(name, *columns, unique=unique, sqlite_where=text(where), postgresql_where=text(where))
