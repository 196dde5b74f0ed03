"""Reads the rows of an import file in JSON Lines or CSV. A row has `tenant`, `enabled` and `validation.Fields`."""

import csv
import io
import itertools
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

import msgspec

from ...errors import Invalid, Refused, quoted
from ...protocol.certificates import Tls
from ...protocol.oauth import OAuth
from ...settings import values
from ...values.names import clean_name
from ...values.payloads import TOO_DEEP, decode_json, describe_syntax_error
from ...values.times import parse_duration
from .. import validation
from . import csv_cells

_TYPES: dict[str, Any] = {"tenant": str, "enabled": bool, **get_type_hints(validation.Fields)}
_PARTS = {"tls": Tls.__struct_fields__, "oauth": OAuth.__struct_fields__}
_LINE = msgspec.json.Decoder(dict[str, msgspec.Raw])
_SEPARATORS = ",;\t|"


class _LineAndRow(int):
    """A line number that is printed together with its row in a spreadsheet, where a cell can hold several lines."""

    row: int

    def __str__(self) -> str:
        return f"{int(self)} (row {self.row} in a spreadsheet)"


class Row(NamedTuple):
    """One endpoint as the file describes it, with the number of the line on which it starts."""

    line: int
    tenant: str
    enabled: bool
    fields: validation.Fields


class Fault(NamedTuple):
    """An error in the file, with the number of the line on which it was found."""

    line: int
    detail: str


def read_rows(file: Path) -> Iterator[Row | Fault]:
    """Return a `Row` or a `Fault` for each entry of the file. The file name's extension selects the format."""
    readers = {".jsonl": _json_lines, ".ndjson": _json_lines, ".csv": _table, ".tsv": _table}
    if (reader := readers.get(file.suffix.lower())) is None:
        raise Refused(f"{file} must end in .jsonl or .csv.")
    try:
        return reader(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise Refused(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise Refused(f'{file} is not UTF-8 (byte {error.start}); a spreadsheet saves that as "CSV UTF-8".') from None


def _json_lines(text: str) -> Iterator[Row | Fault]:
    _refuse_other_layouts(text.strip())
    for number, line in enumerate(text.split("\n"), 1):
        if line := line.strip():
            try:
                given = _decode(_LINE, line.encode(), "row")
                yield _row(number, {name: _value(name, bytes(given[key])) for key, name in _names(tuple(given))})
            except Invalid as refusal:
                yield Fault(number, refusal.detail)


def _refuse_other_layouts(text: str) -> None:
    """Give one hint for a file that is not JSON Lines at all, instead of a fault for each of its lines."""
    if re.match(r"\[\s*[{\]]", text):
        hint = "It is one JSON array. Convert it with `jq -c '.[]' FILE`."
    elif re.match(r"\{\s*\n", text):
        hint = "Its objects take several lines each. Convert it with `jq -c . FILE`."
    elif text and not re.search(r"^\s*\{", text, re.MULTILINE):
        hint = "If it is a table, end its name in .csv."
    else:
        return
    raise Refused("The file is not JSON Lines, which has one object on each line.", hint=hint)


def _table(text: str) -> Iterator[Row | Fault]:
    header_line, separator = _find_header(text)
    lines = io.StringIO(text).readlines()
    reader = csv.reader(lines[header_line - 1 :], delimiter=separator, skipinitialspace=True, strict=True)
    number, columns = header_line, {}
    rows: dict[int, dict[int, str]] = {}  # the non-empty cells, by line number and then by column index
    faults = []
    try:
        columns = _columns([title.strip() for title in next(reader)])
        above = list(csv.reader(lines[: header_line - 1], delimiter=separator))
        if any(_has_url(cells, columns) for cells in above):
            raise Invalid("header", "has endpoints above it, as after sorting the whole sheet. Move it to the top.")
        header_row = len(above) + (not text.startswith("sep="))  # a spreadsheet does not show the line `sep=;`
        for sheet_row in itertools.count(header_row + 1):
            number = _line_number(header_line + reader.line_num, sheet_row)
            if (cells := next(reader, None)) is None:
                break
            filled = {place: text for place, text in enumerate(map(csv_cells.content, cells)) if text}
            if filled and not csv_cells.is_row_count(cells):
                rows[number] = filled
    except Invalid as refusal:
        faults.append(Fault(number, refusal.detail))
    except csv.Error as error:
        faults.append(Fault(number, f"row: is not valid CSV ({error}); check its quotes."))
    exact = {place for row in rows.values() for place, cell in row.items() if csv_cells.has_all_its_digits(cell)}
    yield from (_row_of_cells(number, columns, filled, exact) for number, filled in rows.items())
    yield from faults


def _has_url(cells: Sequence[str], columns: Mapping[int, tuple[str, str]]) -> bool:
    in_url_column = (cell for place, cell in enumerate(cells) if columns.get(place) == ("url", ""))
    return any(re.match(r"\s*https?://", cell, re.IGNORECASE) for cell in in_url_column)


def _line_number(line: int, sheet_row: int) -> int:
    if line == sheet_row:
        return line
    both = _LineAndRow(line)
    both.row = sheet_row
    return both


def _find_header(text: str) -> tuple[int, str]:
    """Return the line number of the header row and its separator. Lines above it, such as a title, are ignored."""
    for number, line in enumerate(io.StringIO(text), 1):
        for separator in _SEPARATORS:
            titles = {title.strip().strip('"').strip().lower() for title in line.split(separator)}
            if "tenant" in titles and titles & {"url", "uid"}:
                return number, separator
    raise Refused("The file has no header: a line that names the columns, with tenant and url among them.")


def _columns(titles: Sequence[str]) -> dict[int, tuple[str, str]]:
    """Map each column's index to the field that it sets and to a key within that field, which may be empty.

    For example, the title `oauth.client_id` gives the field `oauth` and the key `client_id`.
    """
    columns: dict[int, tuple[str, str]] = {}
    for place, title in enumerate(titles):
        if title:
            key, _, part = title.partition(".")
            name = _name(key)
            if part and _kind(name) is not Mapping:
                raise Invalid(title, "is not a known field.")
            part = _spelling(part) if name in _PARTS else part.strip()
            if any(name == other and (part == its or not (part and its)) for other, its in columns.values()):
                raise Invalid(title, "has two columns.")
            columns[place] = name, part
    return columns


def _row_of_cells(
    number: int, columns: Mapping[int, tuple[str, str]], filled: Mapping[int, str], exact: Container[int]
) -> Row | Fault:
    """Convert the non-empty cells of one CSV row to a `Row`, or to a `Fault` if a cell is invalid.

    `exact` holds the indexes of the columns whose long numbers have evidently not been rounded by a spreadsheet.
    """
    given: dict[str, Any] = {}
    try:
        for place, cell in filled.items():
            if place not in columns:
                raise Invalid(f"column {place + 1}", "has no name; put quotes around a value that holds the separator.")
            name, part = columns[place]
            if name != "description" and (part or _kind(name) is str):
                csv_cells.check_text(cell, f"{name}.{part}" if part else name, place in exact)
            given[name] = {**given.get(name, {}), part: cell} if part else _cell(name, cell)
        return _row(number, given)
    except Invalid as refusal:
        return Fault(number, refusal.detail)


def _cell(name: str, text: str) -> Any:
    kind = _kind(name)
    if kind is Sequence and not text.startswith("["):
        return _value(name, msgspec.json.encode(csv_cells.entries(text, name)))
    return _SCALARS[kind](text, name) if kind in _SCALARS else _value(name, text.encode())


def _whole(text: str, name: str) -> int:
    """Parse a whole number, accepting spreadsheet forms such as `1200.0` and `1 200`.

    `1.000` is refused, because it could mean either one or one thousand.
    """
    return values.whole(0, 10**9)(re.sub(r"[.,]00?$", "", " ".join(text.split())), name)


def _seconds(text: str, name: str) -> float:
    """Parse a duration into seconds, accepting a decimal comma as in `2,5`, and PostgreSQL's `00:00:30`.

    `2,500` is refused, because its comma could be a thousands separator.
    """
    text = re.sub(r"^(\d\d):(\d\d):(\d\d(\.\d+)?)$", r"\1h \2min \3s", text)
    return parse_duration(re.sub(r"^(\d+),(\d\d?)(?!\d)", r"\1.\2", text), name).total_seconds()


def _flag(text: str, name: str) -> bool:
    """Parse a switch, accepting the single letters that PostgreSQL writes and reads."""
    return values.flag({"t": "true", "y": "true", "f": "false", "n": "false"}.get(text.lower(), text), name)


_SCALARS: dict[Any, values.Parser[Any]] = {str: values.text, bool: _flag, int: _whole, float: _seconds}


def _row(number: int, given: dict[str, Any]) -> Row:
    tenant, enabled = given.pop("tenant", None), given.pop("enabled", None)
    if tenant is None:
        raise Invalid("tenant", "is required.")
    for name, known in _PARTS.items():
        for part in given.get(name) or ():
            if part not in known:
                raise Invalid(f"{name}.{part[:60]}", "is not a known field.")
    return Row(number, clean_name(tenant, "tenant"), enabled is not False, validation.fields_from_json(given))


def _value(name: str, document: bytes) -> Any:
    """Decode one field's JSON value. A filter is returned undecoded, so that its numbers stay as they were written."""
    return document if _kind(name) is bytes else _decode(_decoder(name), document, name)


def _decode(decoder: msgspec.json.Decoder[Any], document: bytes, field: str) -> Any:
    try:
        return decode_json(decoder, document)
    except msgspec.ValidationError as error:
        raise Invalid(field, f"{str(error).lower().replace('`', '')}.") from None
    except msgspec.DecodeError as error:
        raise Invalid(field, f"is not valid JSON: {describe_syntax_error(error, document)}.") from None
    except RecursionError:
        raise Invalid(field, TOO_DEEP) from None


@cache
def _names(keys: tuple[str, ...]) -> list[tuple[str, str]]:
    names = [_name(key) for key in keys]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise Invalid(repeated[0], "is given twice.")
    return list(zip(keys, names, strict=True))


def _name(key: str) -> str:
    if (name := _spelling(key)) not in _TYPES:
        raise Invalid(quoted(key), f"is not a known field. They are {', '.join(_TYPES)}.")
    return name


def _spelling(key: str) -> str:
    return re.sub(r"[\s-]+", "_", key.strip().lower())


@cache
def _kind(name: str) -> Any:
    """Return a field's type without `None` and without type arguments: `Sequence` for `Sequence[int] | None`."""
    hint = get_args(_TYPES[name])[0] if isinstance(_TYPES[name], UnionType) else _TYPES[name]
    return get_origin(hint) or hint


@cache
def _decoder(name: str) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(_TYPES[name] | None, strict=False)
