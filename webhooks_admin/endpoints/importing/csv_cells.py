"""Recognises what a database or a spreadsheet has done to the cells of a CSV file on their way out.

A refusal never quotes its cell, which may hold a secret.
"""

import re

from ...errors import Invalid

# What database clients write for NULL. Nobody means these as text.
_NULLS = frozenset({"NULL", "\\N", "(null)", "(NULL)", "[null]", "[NULL]", "<null>"})
# What scripts and formulas leave for a value that they lack. Some of these could be somebody's real value.
_PLACEHOLDER = re.compile(r"null|none|nil|nan|undefined|n/a|<na>|#(n/a|name\?|(value|ref|null|num|div/0)!)", re.I)
_KEPT_AS_TEXT = re.compile(r'="([^"]*)"')  # the formula by which an export keeps a spreadsheet from reading a number

_SCIENTIFIC = re.compile(r"-?[0-9]+([.,][0-9]+)?e\+[0-9]+|-?[0-9][.,][0-9]+e[0-9]+", re.I)
# A spreadsheet keeps 15 digits of a number, and writes zeros for the rest.
_CUT_TO_15_DIGITS = re.compile(r"[1-9][0-9]{14}0+")
_LONG_NUMBER = re.compile(r"[0-9]{16,}")
_WHOLE_WITH_A_POINT = re.compile(r"[0-9]+[.,]00?")
_BYTEA = re.compile(r"\\x([0-9a-f]{2})+")

_IF_IT_IS_RIGHT = "If it is right as it stands, import it from a .jsonl file."


def content(cell: str) -> str:
    """The text that the cell stands for, which is empty for a database's NULL."""
    cell = cell.strip()
    if formula := _KEPT_AS_TEXT.fullmatch(cell):
        return formula[1].strip()
    return "" if cell in _NULLS else cell


def entries(cell: str, field: str) -> list[str]:
    """The entries of a list, also of one that is written as PostgreSQL's array: `{a,"b"}`."""
    if cell.startswith("{") and cell.endswith("}"):
        cell = cell[1:-1].replace('"', "")
    found = re.findall(r"[^\s,;|]+", cell)
    for entry in found:
        _refuse_placeholder(entry, field)
    return found


def has_all_its_digits(cell: str) -> bool:
    """Whether this is a number with more digits than a spreadsheet would have kept."""
    return bool(_LONG_NUMBER.fullmatch(cell)) and not _CUT_TO_15_DIGITS.fullmatch(cell)


def check_text(cell: str, field: str, column_is_exact: bool) -> None:
    """Refuse a name or a credential that is probably no longer what its owner has."""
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
