"""The few SQL expressions and error codes that differ between SQLite and PostgreSQL."""

import sqlite3
from typing import Any

from psycopg.errors import CheckViolation, UniqueViolation
from sqlalchemy import Text
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement


class JsonElements(FunctionElement[Any]):
    """An SQL table function that gives one row for each element of a JSON array."""

    name = "elements"
    inherit_cache = True


class JsonItem(FunctionElement[Any]):
    """An SQL expression for the item at a given index of a JSON array."""

    inherit_cache = True


class OneOf(FunctionElement[bool]):
    """An SQL condition that is true if a column's value is among the results of a subquery."""

    inherit_cache = True


class IdAsText(FunctionElement[str]):
    """An SQL expression that converts a stored `Id` value and its prefix to the id's full text."""

    type = Text()
    inherit_cache = True


class TextAsId(FunctionElement[str]):
    """An SQL expression that converts an id's full text to the form in which an `Id` column stores it."""

    inherit_cache = True


def _define(construct: type, *, on_sqlite: str, on_postgresql: str) -> None:
    @compiles(construct)
    def render(element: FunctionElement[Any], compiler: SQLCompiler, **options: Any) -> str:
        template = on_postgresql if compiler.dialect.name == "postgresql" else on_sqlite
        return template.format(*(compiler.process(clause, **options) for clause in element.clauses))


_define(JsonElements, on_sqlite="json_each({})", on_postgresql="jsonb_array_elements(CAST({} AS jsonb))")
_define(JsonItem, on_sqlite="json_extract({}, '$[{}]')", on_postgresql="({} ->> {})")
_define(OneOf, on_sqlite="({} IN {})", on_postgresql="({} = ANY(ARRAY{}))")
_define(IdAsText, on_sqlite="{0}", on_postgresql="({1} || encode(uuid_send({0}), 'hex'))")
_define(TextAsId, on_sqlite="{}", on_postgresql="CAST(right({}, 32) AS uuid)")


def violates_unique_index(error: IntegrityError, index: str) -> bool:
    """Return whether the database rejected a row because the named unique index already holds the same value.

    SQLite's error code does not identify the index, so use this only for a table that has one unique index besides
    its primary key.
    """
    if isinstance(error.orig, sqlite3.Error):
        return error.orig.sqlite_errorcode == sqlite3.SQLITE_CONSTRAINT_UNIQUE
    return isinstance(error.orig, UniqueViolation) and error.orig.diag.constraint_name == index


def violates_check(error: Exception, constraint: str) -> bool:
    """Return whether the error says that the database rejected a row because of the named check constraint."""
    cause = error.orig if isinstance(error, IntegrityError) else None
    if isinstance(cause, sqlite3.Error):
        return str(cause) == f"CHECK constraint failed: {constraint}"
    return isinstance(cause, CheckViolation) and cause.diag.constraint_name == constraint
