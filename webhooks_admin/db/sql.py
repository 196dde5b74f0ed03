"""Building blocks for queries that are written once and run on both databases."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, Self, get_args

import msgspec
from sqlalchemy import (
    BigInteger,
    Boolean,
    ColumnElement,
    FromClause,
    Insert,
    Integer,
    LargeBinary,
    Select,
    Text,
    Update,
    bindparam,
    cast,
    func,
    insert,
    literal,
    literal_column,
    select,
    true,
    type_coerce,
    update,
)
from sqlalchemy.dialects import postgresql, sqlite

from ..values.times import to_micros
from .column_types import Id, Instant
from .dialects import JsonElements, JsonItem, OneOf, TextAsId
from .models import Base

Query = Select[*tuple[Any, ...]]  # with any columns

_TYPES: dict[type, Any] = {str: Text(), int: BigInteger(), bool: Boolean()}


def one_of(column: Any, values: Query) -> ColumnElement[bool]:
    """`column IN (values)`, where `values` is run first and each result is then looked up by index."""
    return OneOf(column, values.scalar_subquery())


def id_text(column: Any) -> ColumnElement[str]:
    """A column of ids as text, to be compared with a column that stores them as text, such as `Endpoint.id`."""
    return column.type.column_expression(column) if isinstance(column.type, Id) else column


def stored_like(column: Any, value: Any) -> ColumnElement[Any]:
    """An SQL value in the form in which `column` stores it, which differs only for the text of an `Id`."""
    return type_coerce(TextAsId(value), column.type) if isinstance(column.type, Id) else value


def along_index(query: Query, column: Any, value: Any, row_id: Any, *, newest_first: bool = False) -> Query:
    """The rows whose `column` has `value`, in the order of the index on `column` and `row_id`.

    The value is given as a set of one. With a plain `=`, PostgreSQL drops `column` from the order and reads along the
    primary key whenever the value used to be common, which reads the whole table once the value has become rare.
    """
    value = value if isinstance(value, ColumnElement) else literal(value, column.type)
    order = (column.desc(), row_id.desc()) if newest_first else (column, row_id)
    return query.where(one_of(column, select(value).correlate_except(None))).order_by(*order)


def first_rows(query: Query, limit: Any) -> Query:
    """An ordered query, stopped after `limit` rows, which is a number or a parameter.

    Told the number, PostgreSQL reads and sorts all the matches whenever it expects fewer, though there may be a whole
    backlog of them. Given it as a subquery, it reads along the index and stops.
    """
    return query.limit(select(cast(limit, Integer)).scalar_subquery())


def for_each(dialect: str, source: FromClause, query: Query, row_id: Any) -> Query:
    """The results of running `query` once for each row of `source`, whose columns it may use. SQL calls that LATERAL.

    SQLite has no such join, so there the query finds the rows' ids, and its columns are then read by `row_id`.
    """
    query = query.correlate(source)
    if dialect == "postgresql":
        # Without an OFFSET or a LIMIT, the planner would turn it into an ordinary join.
        each = query.offset(literal_column("0")).lateral()
        return select(*each.c).select_from(source).join(each, true())
    found = row_id.in_(query.with_only_columns(row_id))
    return select(*query.selected_columns).select_from(source).join(row_id.table, found)


def distinct_values(column: Any, *index: Any, after: str = "") -> Query:
    """In order. It hops along an index that begins with `column`, so each costs the same however many rows have it."""
    first = select(column).where(*index).order_by(column).limit(1)
    hops = select(first.where(column > after).scalar_subquery().label("value")).cte(recursive=True)
    following = first.where(column > hops.c.value).scalar_subquery()
    hops = hops.union_all(select(following).where(hops.c.value.is_not(None)))
    return select(hops.c.value).where(hops.c.value.is_not(None))


def has_text(column: Any, text: str) -> ColumnElement[bool]:
    """Whether `text` stands in the column, in any letter case, and with its accents composed or not."""
    if text.isascii():
        return column.icontains(text, autoescape=True)
    # SQLite folds the case of ASCII alone, as does PostgreSQL in the C locale, so each letter's cases are spelled out.
    spellings = (unicodedata.normalize(form, text) for form in ("NFC", "NFD"))
    return column.regexp_match("|".join("".join(map(_either_case, spelling)) for spelling in spellings))


def _either_case(letter: str) -> str:
    cases = {letter, letter.lower(), letter.upper(), letter.casefold()}
    return f"(?:{'|'.join(map(re.escape, sorted(cases)))})"


class Record(msgspec.Struct, array_like=True, gc=False):
    """A typed row, to be read by a `Statement` or written through `Rows`.

    One that is written holds text, whole numbers or booleans, and an instant as microseconds since 1970.
    """

    @classmethod
    def of(cls, row: Any) -> Self:
        """From the attributes of `row` that have the fields' names."""
        values = ((name, getattr(row, name)) for name in cls.__struct_fields__)
        return cls(**{name: to_micros(value) if isinstance(value, datetime) else value for name, value in values})

    @classmethod
    def select(cls, model: type[Base], **others: ColumnElement[Any]) -> Query:
        """A query for the fields in their order: `others`, and for the rest the model's columns of the same names."""
        columns = []
        for field in msgspec.structs.fields(cls):
            column = others[field.name] if field.name in others else model.__table__.c[field.name]
            as_micros = isinstance(column.type, Instant) and _without_none(field.type) is int
            columns.append((type_coerce(column, BigInteger) if as_micros else column).label(field.name))
        return select(*columns)


class Rows:
    """A table for a statement to read from, passed as one JSON parameter. It has a column for each field of `shape`.

    The statement has the same text for one row as for a thousand, so it is compiled and prepared once, and the driver
    does no work per row.
    """

    def __init__(self, parameter: str, shape: type[Record]) -> None:
        self.parameter = parameter
        self.table = JsonElements(bindparam(parameter, type_=Text)).table_valued("value", name=parameter)
        self.columns: dict[str, ColumnElement[Any]] = {
            field.name: cast(
                JsonItem(self.table.c.value, literal_column(str(index))), _TYPES[_without_none(field.type)]
            )
            for index, field in enumerate(msgspec.structs.fields(shape))
        }

    def __getitem__(self, name: str) -> ColumnElement[Any]:
        return self.columns[name]

    def select(self, *columns: ColumnElement[Any]) -> Query:
        """These columns, or else all."""
        # SQLite cannot parse INSERT … SELECT … ON CONFLICT without a WHERE.
        return Select(*columns or self.columns.values()).select_from(self.table).where(literal_column("true"))

    def insert(self, into: type[Base] | Insert, *only: str, **others: ColumnElement[Any]) -> Any:
        """Adds a row for each of these, from `others` and from the fields, or `only` those, named like a column."""
        statement = into if isinstance(into, Insert) else insert(into)
        target = statement.table.c
        values = {
            name: stored_like(target[name], self[name]) for name in only or self.columns if name in target
        } | others
        return statement.from_select(list(values), self.select(*values.values()), include_defaults=False)

    def update(self, model: Any) -> Update:
        """Sets the other fields on the row that has each `id`."""
        # The first condition has the rows looked up by their key, however small the table is believed to be.
        those = one_of(model.id, self.select(self["id"]).correlate(None)), model.id == self["id"]
        return update(model).where(*those).values({name: own for name, own in self.columns.items() if name != "id"})

    def bind(self, rows: Sequence[Record]) -> dict[str, Any]:
        return {self.parameter: msgspec.json.encode(rows).decode()}


def _without_none(annotation: Any) -> Any:
    kind, *_ = get_args(annotation) or [annotation]
    return kind


class Bytes:
    """Binary values for `Rows`, which JSON cannot carry. They go end to end in a parameter of their own.

    A row has a whole number in its value's place, which says where the value starts and how long it is.
    """

    _SHIFT = 1 << 30  # more than the length of any value

    def __init__(self) -> None:
        self._values = [b"\0"]  # SQLite takes a part of no bytes at all for NULL
        self.size = 1

    def add(self, value: bytes) -> int:
        position = (self.size + 1) * self._SHIFT + len(value)
        self._values.append(value)
        self.size += len(value)
        return position

    def bind(self) -> dict[str, Any]:
        return {"bytes": b"".join(self._values)}

    @classmethod
    def at(cls, position: ColumnElement[int]) -> ColumnElement[bytes]:
        shift = literal_column(str(cls._SHIFT), BigInteger)
        start, length = cast(position // shift, Integer), cast(position.op("&")(shift - literal_column("1")), Integer)
        return func.substr(bindparam("bytes", type_=LargeBinary), start, length)


class _Key(Record):
    key: str


class Keys(Rows):
    """A list of ids, names or tokens as one parameter."""

    def __init__(self, parameter: str) -> None:
        super().__init__(parameter, _Key)

    def like(self, column: Any) -> ColumnElement[Any]:
        """Each key, in the form in which `column` stores it."""
        return stored_like(column, self["key"])

    def contains(self, column: Any) -> ColumnElement[bool]:
        return one_of(column, self.select(self.like(column)).correlate(None))

    def of(self, keys: Iterable[str]) -> dict[str, Any]:
        return self.bind(list(map(_Key, keys)))


def upsert(dialect: str, model: type[Base]) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that takes `on_conflict_do_nothing` and `on_conflict_do_update`."""
    return (postgresql if dialect == "postgresql" else sqlite).insert(model)
