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

Query = Select[*tuple[Any, ...]]  # a SELECT with any columns

_TYPES: dict[type, Any] = {str: Text(), int: BigInteger(), bool: Boolean()}


def one_of(column: Any, values: Query) -> ColumnElement[bool]:
    """Return `column IN (values)`, written so that the database runs `values` first and looks up each by index."""
    return OneOf(column, values.scalar_subquery())


def id_text(column: Any) -> ColumnElement[str]:
    """Return an id column as text, so that it can be compared with a plain text column such as `Endpoint.id`."""
    return column.type.column_expression(column) if isinstance(column.type, Id) else column


def stored_like(column: Any, value: Any) -> ColumnElement[Any]:
    """Convert an SQL value to the form in which `column` stores it. Only an `Id` column needs a conversion."""
    return type_coerce(TextAsId(value), column.type) if isinstance(column.type, Id) else value


def along_index(query: Query, column: Any, value: Any, row_id: Any, *, newest_first: bool = False) -> Query:
    """Restrict the query to rows where `column` equals `value`, sorted like the index on `column` and `row_id`.

    The comparison is written as membership in a one-element set, to make PostgreSQL use that index. With a plain `=`
    and a value that its statistics say is common, PostgreSQL scans the primary key instead, which reads the whole table
    if the value has since become rare.
    """
    value = value if isinstance(value, ColumnElement) else literal(value, column.type)
    order = (column.desc(), row_id.desc()) if newest_first else (column, row_id)
    return query.where(one_of(column, select(value).correlate_except(None))).order_by(*order)


def first_rows(query: Query, limit: Any) -> Query:
    """Limit a sorted query to `limit` rows, which is a number or a bound parameter.

    The limit is written as a subquery, so that PostgreSQL reads along the index and stops early. With a plain number,
    it reads and sorts every matching row whenever it expects fewer rows than the limit, even if a large backlog
    matches.
    """
    return query.limit(select(cast(limit, Integer)).scalar_subquery())


def for_each(dialect: str, source: FromClause, query: Query, row_id: Any) -> Query:
    """Return a query that runs `query` once for each row of `source`, like SQL's LATERAL join.

    `query` may refer to the columns of `source`. SQLite has no LATERAL, so there `query` only finds the values of
    `row_id`, and the other columns are then read through that id.
    """
    query = query.correlate(source)
    if dialect == "postgresql":
        # Without an OFFSET or a LIMIT, the planner would rewrite the subquery as an ordinary join.
        each = query.offset(literal_column("0")).lateral()
        return select(*each.c).select_from(source).join(each, true())
    found = row_id.in_(query.with_only_columns(row_id))
    return select(*query.selected_columns).select_from(source).join(row_id.table, found)


def distinct_values(column: Any, *index: Any, after: str = "") -> Query:
    """Return a query for the distinct values of `column` that are greater than `after`, in ascending order.

    The query skips from one value to the next in an index that begins with `column`, so its cost depends on the number
    of distinct values and not on the number of rows. `index` holds the conditions of that index if it is partial.
    """
    first = select(column).where(*index).order_by(column).limit(1)
    hops = select(first.where(column > after).scalar_subquery().label("value")).cte(recursive=True)
    following = first.where(column > hops.c.value).scalar_subquery()
    hops = hops.union_all(select(following).where(hops.c.value.is_not(None)))
    return select(hops.c.value).where(hops.c.value.is_not(None))


def has_text(column: Any, text: str) -> ColumnElement[bool]:
    """Return a condition that is true if the column contains `text`, ignoring case and Unicode normalisation."""
    if text.isascii():
        return column.icontains(text, autoescape=True)
    # SQLite, and PostgreSQL in the C locale, ignore case only for ASCII. So the pattern lists every case of each
    # letter.
    spellings = (unicodedata.normalize(form, text) for form in ("NFC", "NFD"))
    return column.regexp_match("|".join("".join(map(_either_case, spelling)) for spelling in spellings))


def _either_case(letter: str) -> str:
    cases = {letter, letter.lower(), letter.upper(), letter.casefold()}
    return f"(?:{'|'.join(map(re.escape, sorted(cases)))})"


class Record(msgspec.Struct, array_like=True, gc=False):
    """The base class of typed rows that are read with a `Statement` or written with `Rows`.

    A record that is written may hold only text, integers and booleans, with times as microseconds since 1970.
    """

    @classmethod
    def of(cls, row: Any) -> Self:
        """Build a record from the attributes of `row` that have the same names as the record's fields."""
        values = ((name, getattr(row, name)) for name in cls.__struct_fields__)
        return cls(**{name: to_micros(value) if isinstance(value, datetime) else value for name, value in values})

    @classmethod
    def select(cls, model: type[Base], **others: ColumnElement[Any]) -> Query:
        """Return a query that selects the record's fields in their order.

        Each field comes from the expression of that name in `others`, or else from the model's column of that name.
        """
        columns = []
        for field in msgspec.structs.fields(cls):
            column = others[field.name] if field.name in others else model.__mapper__.columns[field.name]
            as_micros = isinstance(column.type, Instant) and _without_none(field.type) is int
            columns.append((type_coerce(column, BigInteger) if as_micros else column).label(field.name))
        return select(*columns)


class Rows:
    """Passes a list of records to a statement as one JSON parameter, which the statement reads like a table.

    The table has a column for each field of `shape`. The statement's text is the same for one record as for a thousand,
    so it is compiled and prepared only once, and the driver does no work per row. With `stored_in`, the records are
    read from that column instead of a parameter.
    """

    def __init__(self, parameter: str, shape: type[Record], stored_in: Any = None) -> None:
        self.parameter = parameter
        source = bindparam(parameter, type_=Text) if stored_in is None else stored_in
        self.table = JsonElements(source).table_valued("value", name=parameter)
        self.columns: dict[str, ColumnElement[Any]] = {
            field.name: cast(
                JsonItem(self.table.c.value, literal_column(str(index))), _TYPES[_without_none(field.type)]
            )
            for index, field in enumerate(msgspec.structs.fields(shape))
        }

    def __getitem__(self, name: str) -> ColumnElement[Any]:
        return self.columns[name]

    def select(self, *columns: ColumnElement[Any]) -> Query:
        """Return a query for the given columns of the passed records, or for all their columns if none are given."""
        # SQLite cannot parse INSERT … SELECT … ON CONFLICT without a WHERE.
        return Select(*columns or self.columns.values()).select_from(self.table).where(literal_column("true"))

    def insert(self, into: type[Base] | Insert, *only: str, **others: ColumnElement[Any]) -> Any:
        """Return an INSERT that adds one row for each passed record.

        Each field that has the name of a column fills that column. `only` restricts which fields are used, and `others`
        gives SQL expressions for further columns.
        """
        statement = into if isinstance(into, Insert) else insert(into)
        target = statement.table.c
        values = {
            name: stored_like(target[name], self[name]) for name in only or self.columns if name in target
        } | others
        return statement.from_select(list(values), self.select(*values.values()), include_defaults=False)

    def add_to(self, dialect: str, model: type[Base], *counters: str) -> Any:
        """Return an INSERT of the passed records. Where a record's primary key is taken, its `counters` are added."""
        statement, table = self.insert(upsert(dialect, model)), model.__table__
        sums = {name: table.c[name] + statement.excluded[name] for name in counters}
        return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=sums)

    def update(self, model: Any) -> Update:
        """Return an UPDATE that copies each passed record's fields to the row that has the record's `id`."""
        # The first condition makes PostgreSQL look the rows up by primary key even if it believes that the table is
        # small.
        those = one_of(model.id, self.select(self["id"]).correlate(None)), model.id == self["id"]
        return update(model).where(*those).values({name: own for name, own in self.columns.items() if name != "id"})

    def bind(self, rows: Sequence[Record]) -> dict[str, Any]:
        """Return the statement parameter that passes these records."""
        return {self.parameter: msgspec.json.encode(rows).decode()}


def _without_none(annotation: Any) -> Any:
    kind, *_ = get_args(annotation) or [annotation]
    return kind


class Bytes:
    """Passes binary values alongside `Rows`, whose JSON cannot carry them.

    The values are concatenated into one separate parameter. Each record holds the integer that `add` returned, which
    encodes the offset and the length of its value, and `at` extracts the value in SQL.
    """

    _SHIFT = 1 << 30  # greater than the length of any value

    def __init__(self) -> None:
        self._values = [b"\0"]  # padding, because SQLite's substr() of an empty blob is NULL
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
    """Passes a list of strings, such as ids or names, to a statement as one parameter."""

    def __init__(self, parameter: str) -> None:
        super().__init__(parameter, _Key)

    def like(self, column: Any) -> ColumnElement[Any]:
        """Return an SQL expression for each passed key, converted to the form in which `column` stores it."""
        return stored_like(column, self["key"])

    def contains(self, column: Any) -> ColumnElement[bool]:
        """Return the condition that the column's value is one of the passed keys."""
        return one_of(column, self.select(self.like(column)).correlate(None))

    def of(self, keys: Iterable[str]) -> dict[str, Any]:
        """Return the statement parameter that passes these keys."""
        return self.bind(list(map(_Key, keys)))


def upsert(dialect: str, model: type[Base]) -> postgresql.Insert | sqlite.Insert:
    """Return an INSERT for this dialect that supports `on_conflict_do_nothing` and `on_conflict_do_update`."""
    return (postgresql if dialect == "postgresql" else sqlite).insert(model)
