"""Validates and evaluates filters. A filter is a JSON object with the same shape as the payloads that it matches.

A filter is compiled into nested functions, called tests. No test backtracks, so the work of a check grows at most with
the size of the filter times the size of the payload.
"""

import decimal
import json
import operator
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

import msgspec

from ..errors import Invalid, quoted
from ..values.payloads import check_payload, depths

MAX_FILTER_BYTES = 8192
MAX_FILTER_DEPTH = 16
MAX_CONDITIONS = 64  # keys, operators, and the entries of `$and` and `$or`

Test = Callable[[Any], bool]

_MISSING = object()
_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_AFFIXES = {"$startsWith": str.startswith, "$endsWith": str.endswith}
# These operators apply to an array as a whole, so that `$neq` is the opposite of `$eq`. Any other condition matches an
# array if it matches one of the array's items.
_ON_THE_WHOLE = ("$neq", "$nin", "$exists", "$and", "$or", "$not")
OPERATORS = ("$eq", "$in", *_ORDERINGS, *_AFFIXES, *_ON_THE_WHOLE)
_SPELLINGS = {name.lower(): name for name in OPERATORS}

# Numbers are compared as decimals, because two different long ids could be the same float.
_number = decimal.Context(decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN, traps=[]).create_decimal
_PAYLOAD = json.JSONDecoder(parse_float=_number, parse_int=_number)


def clean_filter(given: bytes | str | None) -> str | None:
    """Validate a filter and return it as it is stored: as JSON on one line, with each number as it was written.

    Return None for an empty filter, which matches every payload.
    """
    document = given.encode(errors="surrogatepass") if isinstance(given, str) else given or b""
    if not (document := document.removeprefix(BOM_UTF8).strip()):
        return None
    if len(document) > 8 * MAX_FILTER_BYTES:  # the limit itself applies once the indentation is removed
        raise _too_long()
    if max(depths(document), default=0) > MAX_FILTER_DEPTH:
        raise Invalid("filter", f"is nested more than {MAX_FILTER_DEPTH} levels deep.")
    check_payload(document, len(document), "filter")
    try:
        document = msgspec.json.format(document, indent=-1)
    except msgspec.DecodeError:
        raise Invalid("filter", "holds half of a surrogate pair.") from None
    if len(document) > MAX_FILTER_BYTES:
        raise _too_long()
    if document in (b"null", b"{}", b'""'):
        return None
    if not document.startswith(b"{"):
        raise Invalid("filter", 'must be a JSON object, such as {"region": "eu"}.')
    compile_filter(document.decode())
    return document.decode()


def compile_filter(text: str) -> Test:
    """Return a function that says whether a payload, as `parse_payload` returns it, matches the filter."""
    return _Compiler().test_for(_parse_filter(text), "")


def count_conditions(text: str | None) -> int:
    """Return the number of conditions in a valid filter: its keys, its operators and the entries of `$and` or `$or`."""
    compiler = _Compiler()
    if text:
        compiler.test_for(_parse_filter(text), "")
    return compiler.conditions


def _parse_filter(text: str) -> Any:
    return json.loads(text, parse_float=_number, parse_int=_number, object_pairs_hook=_without_repeats)


def parse_payload(payload: bytes) -> Any:
    return _PAYLOAD.decode(payload.decode())


def matching(checks: Iterable[tuple[bytes, Sequence[str]]]) -> list[set[str]]:
    """Return, for each pair of a payload and its filters, the filters that match. Nothing is parsed twice."""
    tests: dict[str, Test] = {}
    found = []
    for payload, filters in checks:
        tests |= {text: compile_filter(text) for text in filters if text not in tests}
        value = parse_payload(payload) if filters else None
        found.append({text for text in filters if tests[text](value)})
    return found


def max_steps(payload: bytes, filters: Sequence[str]) -> int:
    """Estimate, without parsing, the most steps that checking the payload against the filters can take."""
    if not filters:
        return 0
    values = max_values(payload)
    return sum(values * weight(text) + len(text) // 8 for text in filters)  # the second part is for compiling


def max_values(payload: bytes) -> int:
    """Return an upper bound on the number of JSON values in the payload, without parsing it."""
    return 1 + payload.count(b",") + payload.count(b"[") + payload.count(b"{")


def weight(text: str) -> int:
    """Return an upper bound on the number of a filter's conditions, without parsing the filter."""
    return min(1 + text.count(":") + text.count(","), MAX_CONDITIONS)


class _Compiler:
    """Turns one filter into a test. If the filter is invalid, it raises `Invalid` with the path of the faulty part."""

    def __init__(self) -> None:
        self.conditions = 0

    def test_for(self, wanted: Any, path: str) -> Test:
        if isinstance(wanted, list):
            problem = 'is a list; write {"$in": […]} for any of its values, {"$and": […]} for all, or {"$eq": […]}.'
            raise Invalid("filter", problem, path=path)
        if not isinstance(wanted, dict):
            return _or_an_item(_equal_to(wanted))
        if not wanted:
            return lambda value: value is not _MISSING
        # Whole-array operators go last. The other conditions fail at once on an array, whose items are then tested.
        keys = sorted(wanted, key=_is_for_the_whole)
        together = _all([self._condition(key, wanted[key], path) for key in keys])
        return together if _is_for_the_whole(keys[0]) else _or_an_item(together)

    def _condition(self, key: str, operand: Any, parent: str) -> Test:
        self._count(1)
        path = f"{parent}.{quoted(key, 40)[1:-1]}"
        if not key.startswith("$"):
            return (_at_key_or_path if "." in key else _at_key)(key, self.test_for(operand, path))
        if (name := _SPELLINGS.get(key.lower())) is None:
            raise Invalid("filter", f"{quoted(key)} is not one of {', '.join(OPERATORS)}.", path=parent)

        def require(is_right: bool, what: str) -> None:
            if not is_right:
                raise Invalid("filter", f"takes {what}.", path=path)

        if name in _ORDERINGS:
            require(type(operand) in (Decimal, str), "a number or a string")
            return _comparison(_ORDERINGS[name], operand)
        if name in _AFFIXES:
            require(type(operand) is str, "a string")
            return _comparison(_AFFIXES[name], operand)
        if name in ("$eq", "$neq"):
            return _equal_to(operand) if name == "$eq" else _not(_or_an_item(_equal_to(operand)))
        if name in ("$in", "$nin"):
            require(type(operand) is list and all(map(_is_plain, operand)), "a list of plain values")
            return _among(operand) if name == "$in" else _not(_or_an_item(_among(operand)))
        if name == "$exists":
            require(type(operand) is bool, "true or false")
            return lambda value: (value is not _MISSING) is operand
        if name == "$not":
            return _not(self.test_for(operand, path))
        require(type(operand) is list and bool(operand), "a list of one or more filters")
        self._count(len(operand))
        tests = [self.test_for(each, f"{path}[{index}]") for index, each in enumerate(operand)]
        return _all(tests) if name == "$and" else lambda value: any(test(value) for test in tests)

    def _count(self, conditions: int) -> None:
        self.conditions += conditions
        if self.conditions > MAX_CONDITIONS:
            raise Invalid("filter", f"has more than {MAX_CONDITIONS} conditions; a whole $in list counts as one.")


def _is_for_the_whole(key: str) -> bool:
    return _SPELLINGS.get(key.lower()) in _ON_THE_WHOLE


def _at_key(key: str, test: Test) -> Test:
    # The key does not count as missing from an array, because `_or_an_item` goes on to test the array's items.
    return lambda value: (
        test(value.get(key, _MISSING)) if type(value) is dict else type(value) is not list and test(_MISSING)
    )


def _at_key_or_path(key: str, test: Test) -> Test:
    """Return the test for a key with dots. `a.b` means that very key if an object has it, or else `b` inside `a`."""
    steps = key.split(".")

    def matches(value: Any) -> bool:
        if type(value) is not dict or key in value:
            return at_key(value)
        # This is a loop, because a key can have more parts than Python's recursion limit allows.
        reached: list[Any] = [value]
        for step in steps:
            reached = [
                holder.get(step, _MISSING) if type(holder) is dict else _MISSING
                for each in reached
                for holder in (_items(each) if type(each) is list else (each,))
                if type(holder) is not list
            ]
            # A missing value stays missing at every later step, so it is tested here and then dropped.
            present = [each for each in reached if each is not _MISSING]
            if len(present) < len(reached) and test(_MISSING):
                return True
            if not (reached := present):
                return False
        return any(map(test, reached))

    at_key = _at_key(key, test)
    return matches


def _comparison(compare: Callable[[Any, Any], bool], operand: Any) -> Test:
    return lambda value: type(value) is type(operand) and compare(value, operand)


def _equal_to(operand: Any) -> Test:
    return _comparison(operator.eq if _is_plain(operand) else _same, operand)


def _same(value: Any, other: Any) -> bool:
    """Compare two JSON values deeply. Unlike `==`, this does not treat true as equal to 1."""
    if type(value) is not type(other):
        return False
    if type(value) is dict:
        return value.keys() == other.keys() and all(_same(value[key], other[key]) for key in other)
    if type(value) is list:
        return len(value) == len(other) and all(map(_same, value, other))
    return value == other


def _among(operands: list[Any]) -> Test:
    wanted = {(type(operand), operand) for operand in operands}
    return lambda value: _is_plain(value) and (type(value), value) in wanted


def _is_plain(value: Any) -> bool:
    return type(value) not in (dict, list)


def _not(test: Test) -> Test:
    return lambda value: not test(value)


def _all(tests: list[Test]) -> Test:
    return tests[0] if len(tests) == 1 else lambda value: all(test(value) for test in tests)


def _or_an_item(test: Test) -> Test:
    return lambda value: test(value) or (type(value) is list and any(map(test, _items(value))))


def _items(array: list[Any]) -> Iterator[Any]:
    """Yield the array's items, and the items of every array that is nested in it."""
    arrays = [array]
    while arrays:
        for item in arrays.pop():
            yield item
            if type(item) is list:
                arrays.append(item)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise Invalid("filter", f"has the key {quoted(key)} twice in one object; use $in, $and or $or.")
        found[key] = value
    return found


def _too_long() -> Invalid:
    return Invalid("filter", f"is longer than {MAX_FILTER_BYTES:,} bytes.")
