"""The field types that only the endpoint form uses. Each converts between typed text and an endpoint's value."""

import re
from collections.abc import Mapping, Sequence

import msgspec

from ....errors import Faults, Invalid, quoted
from ....protocol.headers import clean_headers
from ....shaping.filters import clean_filter
from ....shaping.rendering import check_template
from ....values.times import parse_duration
from ..forms import nodes

_LONGEST_INDENTED = 500  # a longer filter is shown without indentation, which would overflow the text area


class Headers(nodes.TextArea):
    missing: Mapping[str, str] = {}

    def parse(self, text: str) -> dict[str, str]:
        headers: dict[str, str] = {}
        faults = Faults()
        for number, line in enumerate(text.split("\n"), 1):
            name, colon, value = line.strip().partition(":")
            if name and not colon:
                faults.add(self.name, f"line {number} has no colon; write Name: value.")
            elif name in headers:
                faults.add(self.name, f"line {number} repeats a name.")
            elif colon:
                headers[name] = value.strip()
        if faults.found:  # The form will not validate this field any further, so check the other lines here.
            with faults.collecting():
                clean_headers(headers)
        faults.raise_any()
        return headers

    def format(self, value: Mapping[str, str]) -> str:
        return "\n".join(f"{name}: {text}" for name, text in value.items())


class Seconds(nodes.Text):
    missing = None

    def parse(self, text: str) -> float:
        return parse_duration(text, self.name).total_seconds()

    def format(self, value: float) -> str:
        return str(value).removesuffix(".0")


class Statuses(nodes.Text):
    missing = ()

    def parse(self, text: str) -> list[int]:
        if not re.fullmatch(r"[\s,;]*(?:[0-9]{3}(?:[\s,;]+|$))*", text):
            raise Invalid(self.name, f"{quoted(text)} is not a list of status codes such as 302, 409.")
        return [int(status) for status in re.findall("[0-9]+", text)]

    def format(self, value: Sequence[int]) -> str:
        return ", ".join(map(str, value))


class Filter(nodes.TextArea):
    missing = None

    def parse(self, text: str) -> str | None:
        return clean_filter(text)

    def format(self, value: str) -> str:
        return msgspec.json.format(value, indent=2 if len(value) < _LONGEST_INDENTED else 0)


class Template(nodes.TextArea):
    missing = None

    def parse(self, text: str) -> str | None:
        text, stored = super().parse(text), self.bindings["endpoint"] and self.bindings["endpoint"].template
        if stored and text == re.sub(r"\r\n?", "\n", stored):
            return stored  # unchanged, so keep the original line endings that the API may have stored
        return check_template(self.bindings["tenant"] or "", text)
