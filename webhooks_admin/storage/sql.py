"""The few constructs that SQLite and PostgreSQL spell differently, so that every query is written once."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, Self, get_args

import msgspec
from sqlalchemy import BigInteger, Boolean, ColumnElement, Select, Text, bindparam, cast, literal_column, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from ..rules.times import to_micros
from .models import Base

_TYPES: dict[type, Any] = {str: Text(), int: BigInteger(), bool: Boolean()}


class _Elements(FunctionElement[Any]):
    name = "elements"
    inherit_cache = True


class _Field(FunctionElement[Any]):
    inherit_cache = True


class _OneOf(FunctionElement[bool]):
    inherit_cache = True


def _spell(construct: type, *, on_sqlite: str, on_postgresql: str) -> None:
    @compiles(construct)
    def render(element: FunctionElement[Any], compiler: SQLCompiler, **options: Any) -> str:
        spelling = on_postgresql if compiler.dialect.name == "postgresql" else on_sqlite
        return spelling.format(*(compiler.process(clause, **options) for clause in element.clauses))


_spell(_Elements, on_sqlite="json_each({})", on_postgresql="jsonb_array_elements(CAST({} AS jsonb))")
_spell(_Field, on_sqlite="json_extract({}, '$[{}]')", on_postgresql="({} ->> {})")
_spell(_OneOf, on_sqlite="({} IN {})", on_postgresql="({} = ANY(ARRAY{}))")


def one_of(column: Any, values: Select[Any]) -> ColumnElement[bool]:
    """`column IN (values)`, where `values` is run first and each result is then looked up by index."""
    return _OneOf(column, values.scalar_subquery())


def distinct_values(column: Any, *index: Any, after: str = "") -> Select[Any]:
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
    """One row for `Rows`. Its fields are text, whole numbers or booleans; an instant goes in as microseconds."""

    @classmethod
    def of(cls, row: Any) -> Self:
        """From the attributes of `row` that have the fields' names."""
        values = ((name, getattr(row, name)) for name in cls.__struct_fields__)
        return cls(**{name: to_micros(value) if isinstance(value, datetime) else value for name, value in values})


class Rows:
    """A table for a statement to read from, passed as one JSON parameter. It has a column for each field of `shape`.

    The statement has the same text for one row as for a thousand, so it is compiled and prepared once, and the driver
    does no work per row.
    """

    def __init__(self, parameter: str, shape: type[Record]) -> None:
        self.parameter = parameter
        self.table = _Elements(bindparam(parameter, type_=Text)).table_valued("value", name=parameter)
        self.columns: dict[str, ColumnElement[Any]] = {
            field.name: cast(_Field(self.table.c.value, literal_column(str(index))), _sql_type(field.type))
            for index, field in enumerate(msgspec.structs.fields(shape))
        }

    def __getitem__(self, name: str) -> ColumnElement[Any]:
        return self.columns[name]

    def all_but(self, *names: str) -> dict[str, ColumnElement[Any]]:
        return {name: column for name, column in self.columns.items() if name not in names}

    def select(self) -> Any:
        # SQLite cannot parse INSERT … SELECT … ON CONFLICT without a WHERE.
        return Select(*self.columns.values()).where(literal_column("true"))

    def bind(self, rows: Sequence[Record]) -> dict[str, str]:
        return {self.parameter: msgspec.json.encode(rows).decode()}


def _sql_type(annotation: Any) -> Any:
    kind, *_ = get_args(annotation) or [annotation]  # `str | None` is `str`
    return _TYPES[kind]


class _Key(Record):
    key: str


class Keys(Rows):
    """A list of ids, names or tokens as one parameter."""

    def __init__(self, parameter: str) -> None:
        super().__init__(parameter, _Key)

    def contains(self, column: Any) -> ColumnElement[bool]:
        return one_of(column, self.select())

    def of(self, keys: Iterable[str]) -> dict[str, str]:
        return self.bind(list(map(_Key, keys)))


def upsert(dialect: str, model: type[Base]) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that takes `on_conflict_do_nothing` and `on_conflict_do_update`."""
    return (postgresql if dialect == "postgresql" else sqlite).insert(model)
