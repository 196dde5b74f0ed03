"""The field types for form schemas.

Each type accepts `title`, `description`, `group` and HTML `attributes`. Any of these may be a `colander.deferred`.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import colander
from deform import widget

from ....errors import Invalid, quoted
from ....values.times import parse_duration, parse_instant, rfc3339
from .schema import Group

REQUIRED = colander.required


class _TextType(colander.SchemaType):
    """The colander type of every value that is typed as text. It delegates to the node's `parse` and `format`."""

    def serialize(self, node: "Text", appstruct: Any) -> Any:
        return colander.null if appstruct in (colander.null, None) else node.format(appstruct)

    def deserialize(self, node: "Text", cstruct: Any) -> Any:
        return node.parse(cstruct) if cstruct else colander.null


class Node(colander.SchemaNode):
    """The base class of all fields. A field is optional unless it is declared with `missing=REQUIRED`."""

    missing_msg = "${title} is required."
    group: Group | None = None
    attributes: Mapping[str, str] = {}
    secret_part: re.Pattern[str] | None = None  # what this matches is never drawn back; see `typed_secrets`
    adds_to = ""  # for `Words`, the name of the `Checkboxes` with which it makes one list

    def is_set(self, cstruct: Any) -> bool:
        return bool(cstruct) and cstruct != self.serialize()


class Text(Node):
    """A single-line text field. For a value that is not a string, subclass it with `parse` and `format`."""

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
    """A JSON field that returns the typed bytes unvalidated and unparsed, because parsing would round numbers."""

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
    """A field for a non-negative integer, which may be typed with thousands separators."""

    missing = None
    attributes: Mapping[str, str] = {"inputmode": "numeric"}

    def parse(self, text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,9}|[0-9]{1,3}(?:[,_'\s][0-9]{3}){1,2}", text):
            raise Invalid(self.name, f"{quoted(text)} is not a whole number of up to nine digits.")
        return int(re.sub(r"\D", "", text))


class Words(Text):
    """A field for a list whose entries are separated by commas, semicolons or spaces."""

    missing = ()

    def parse(self, text: str) -> list[str]:
        return re.findall(r"[^\s,;]+", text)

    def format(self, value: Sequence[str]) -> str:
        return ", ".join(value)


class Instant(Text):
    """A field for a point in time, typed as a date and time or as an age such as `24h`."""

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
    """A drop-down list of `options`, which maps values to labels. A submitted value is matched case-insensitively."""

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
    """A list of checkboxes whose value is a set. `options` maps each value to a note that is shown beside it."""

    schema_type = colander.Set
    missing: frozenset[str] = frozenset()
    options: Mapping[str, str]

    def after_bind(self, node: Node, bindings: object) -> None:
        self.widget = widget.CheckboxChoiceWidget(values=list(self.options.items()))


def checked_by(rule: Callable[..., object], *arguments: object) -> Callable[[Node, Any], object]:
    """Return a colander validator that calls `rule(value, field_name, *arguments)`. `clean_name` is such a rule."""
    return lambda node, value: rule(value, node.name, *arguments)
