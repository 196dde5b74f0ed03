"""The few SQL expressions that SQLite and PostgreSQL write differently."""

from typing import Any

from sqlalchemy import Text
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement


class JsonElements(FunctionElement[Any]):
    """A table with a row for each element of a JSON array."""

    name = "elements"
    inherit_cache = True


class JsonItem(FunctionElement[Any]):
    """One item of a JSON array, by its index."""

    inherit_cache = True


class OneOf(FunctionElement[bool]):
    """Whether a column's value is among the results of a subquery."""

    inherit_cache = True


class IdAsText(FunctionElement[str]):
    """The text of a stored `Id`, given its prefix."""

    type = Text()
    inherit_cache = True


class TextAsId(FunctionElement[str]):
    """The stored form of an id's text."""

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
