"""Detects CSV cells that a database export or a spreadsheet has altered, and restores or refuses them.

An error message never quotes the cell, because the cell may hold a secret.
"""

import re

from ...errors import Invalid

# Database clients write these for NULL. They are always treated as empty cells.
_NULLS = frozenset({"NULL", "\\N", "(null)", "(NULL)", "[null]", "[NULL]", "<null>"})
# Scripts and formulas write these for a missing value. Some could also be real values, so they are refused rather than
# treated as empty.
_PLACEHOLDER = re.compile(r"null|none|nil|nan|undefined|n/a|<na>|#(n/a|name\?|(value|ref|null|num|div/0)!)", re.I)
_KEPT_AS_TEXT = re.compile(r'="([^"]*)"')  # exports write ="123" to stop a spreadsheet from reading a number

_SCIENTIFIC = re.compile(r"-?[0-9]+([.,][0-9]+)?e\+[0-9]+|-?[0-9][.,][0-9]+e[0-9]+", re.I)
# A spreadsheet keeps the first 15 digits of a number and replaces the remaining digits with zeros.
_CUT_TO_15_DIGITS = re.compile(r"[1-9][0-9]{14}0+")
_LONG_NUMBER = re.compile(r"[0-9]{16,}")
_WHOLE_WITH_A_POINT = re.compile(r"[0-9]+[.,]00?")
_BYTEA = re.compile(r"\\x([0-9a-f]{2})+")

_IF_IT_IS_RIGHT = "If the value is correct, import it from a .jsonl file."


def content(cell: str) -> str:
    """Return the cell's text without surrounding spaces or an `="…"` wrapper. A database's NULL becomes empty."""
    cell = cell.strip()
    if formula := _KEPT_AS_TEXT.fullmatch(cell):
        return formula[1].strip()
    return "" if cell in _NULLS else cell


def is_row_count(cells: list[str]) -> bool:
    """Return whether a row is the footer that `psql --no-align` prints, such as `(12 rows)`."""
    return len(cells) == 1 and bool(re.fullmatch(r"\(\d+ rows?\)", cells[0]))


def entries(cell: str, field: str) -> list[str]:
    """Split a cell that holds a list into its entries. PostgreSQL's array syntax, `{a,"b"}`, is accepted too."""
    if cell.startswith("{") and cell.endswith("}"):
        cell = cell[1:-1].replace('"', "")
    found = re.findall(r"[^\s,;|]+", cell)
    for entry in found:
        _refuse_placeholder(entry, field)
    return found


def has_all_its_digits(cell: str) -> bool:
    """Return whether the cell is a number with more significant digits than a spreadsheet would have kept."""
    return bool(_LONG_NUMBER.fullmatch(cell)) and not _CUT_TO_15_DIGITS.fullmatch(cell)


def check_text(cell: str, field: str, column_is_exact: bool) -> None:
    """Raise `Invalid` if a name or a credential looks as if a spreadsheet or an export has altered it.

    `column_is_exact` says that the column has other long numbers with all their digits, so trailing zeros are real.
    """
    _refuse_placeholder(cell, field)
    if _SCIENTIFIC.fullmatch(cell) or (_CUT_TO_15_DIGITS.fullmatch(cell) and not column_is_exact):
        problem = "looks like a number that a spreadsheet has rounded. Export it again, with the column as text."
    elif field in ("tenant", "uid", "secret") and _WHOLE_WITH_A_POINT.fullmatch(cell):
        problem = "looks like a whole number that has gained a decimal point. Export it again, with the column as text."
    elif _BYTEA.fullmatch(cell):
        problem = "looks like PostgreSQL's bytea in hexadecimal. Export its text, with convert_from(…, 'UTF8')."
    else:
        return
    raise Invalid(field, f"{problem} {_IF_IT_IS_RIGHT}")


def _refuse_placeholder(text: str, field: str) -> None:
    if _PLACEHOLDER.fullmatch(text):
        problem = "holds a word for a missing value, such as null, None or #N/A. Fill the cell in, or leave it empty."
        raise Invalid(field, f"{problem} {_IF_IT_IS_RIGHT}")
