"""The kinds of field. Each takes `title`, `description`, `group` and HTML `attributes`; any may be deferred."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any

import colander
from deform import widget

from ....errors import Invalid, quoted
from ....values.times import parse_duration, parse_instant, rfc3339
from .schema import Group

REQUIRED = colander.required


class _TextType(colander.SchemaType):
    """Any value that is typed as text. The node says how it is parsed and written."""

    def serialize(self, node: "Text", appstruct: Any) -> Any:
        return colander.null if appstruct in (colander.null, None) else node.format(appstruct)

    def deserialize(self, node: "Text", cstruct: Any) -> Any:
        return node.parse(cstruct) if cstruct else colander.null


class Node(colander.SchemaNode):
    """A field that may be left blank, unless it is given `missing=REQUIRED`."""

    missing_msg = "${title} is required."
    group: Group | None = None
    attributes: Mapping[str, str] = {}

    def is_set(self, cstruct: Any) -> bool:
        return bool(cstruct) and cstruct != self.serialize()


class Text(Node):
    """One line. Subclass it, with `parse` and `format`, for a value that is not a string."""

    schema_type = _TextType
    widget = widget.TextInputWidget()
    missing: Any = ""

    def parse(self, text: str) -> Any:
        return text

    def format(self, value: Any) -> str:
        return str(value)


class TextArea(Text):
    widget = widget.TextAreaWidget()

    def parse(self, text: str) -> Any:
        return text.replace("\r\n", "\n")  # browsers send every line break as CRLF


class Json(TextArea):
    """The bytes as they were typed, since parsing would round numbers. The rules check them."""

    missing = None
    attributes: Mapping[str, str] = {"rows": "8", "spellcheck": "false"}

    def parse(self, text: str) -> bytes:
        return super().parse(text).encode()

    def format(self, value: bytes) -> str:
        return value.decode()


class Password(Text):
    widget = widget.PasswordWidget(strip=False)
    missing = REQUIRED
    attributes: Mapping[str, str] = {"autocomplete": "new-password"}


class WholeNumber(Text):
    """Thousands may be grouped."""

    missing = None
    attributes: Mapping[str, str] = {"inputmode": "numeric"}

    def parse(self, text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,9}|[0-9]{1,3}(?:[,_'\s][0-9]{3}){1,2}", text):
            raise Invalid(self.name, f"{quoted(text)} is not a whole number of up to nine digits.")
        return int(re.sub(r"\D", "", text))


class Instant(Text):
    """A time, or an age such as 24h."""

    missing = None

    def parse(self, text: str) -> datetime:
        return parse_instant(text, self.name, self.bindings["request"].store.clock())

    def format(self, value: datetime) -> str:
        return rfc3339(value)


class Duration(Text):
    missing = None

    def parse(self, text: str) -> timedelta:
        return parse_duration(text, self.name)

    def format(self, value: timedelta) -> str:
        return f"{value.total_seconds():f}".rstrip("0").removesuffix(".")


class Choice(Text):
    """One of `options`, which maps values to labels. In a query, letter case makes no difference."""

    options: Mapping[str, str]

    def after_bind(self, node: Node, bindings: object) -> None:
        self.widget = widget.SelectWidget(values=list(self.options.items()))

    def parse(self, text: str) -> Any:
        for value in self.options:
            if value.lower() == text.strip().lower():
                return value
        raise Invalid(self.name, f"{quoted(text)} is not one of {', '.join(filter(None, self.options))}.")


class Checkbox(Node):
    schema_type = colander.Boolean
    widget = widget.CheckboxWidget()
    default = missing = False


class Checkboxes(Node):
    """A set of `options`, which maps values to notes."""

    schema_type = colander.Set
    missing: frozenset[str] = frozenset()
    options: Mapping[str, str]

    def after_bind(self, node: Node, bindings: object) -> None:
        self.widget = widget.CheckboxChoiceWidget(values=list(self.options.items()))


def checked_by(rule: Callable[..., object], *arguments: object) -> Callable[[Node, Any], object]:
    """A validator from a rule that is called as `rule(value, field, *arguments)`, such as `clean_name`."""
    return lambda node, value: rule(value, node.name, *arguments)
