import json
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from webhooks_admin.errors import Invalid
from webhooks_admin.shaping import filters
from webhooks_admin.shaping.filters import clean_filter, matching


def matches(wanted, payload):
    return bool(matching([(payload.encode(), [clean_filter(wanted)])])[0])


@pytest.mark.parametrize(
    ("wanted", "passing", "failing"),
    [
        ("1", ["1", "1.0", "10e-1", "[0, 1]", "[[1]]"], ['"1"', "true", "[]", '{"a": 1}', None]),
        ("true", ["true"], ["1", '"true"']),
        ("null", ["null", "[null]"], ["0", "false", None]),
        ("9007199254740993", ["9007199254740993.0"], ["9007199254740992"]),
        ("0.1", ["0.10"], ["0.10000000000000000001"]),
        ('"é"', ['"\\u00e9"'], ['"É"', '"\\ud83d"']),
        ("{}", ["null", "[]"], [None]),
        ('{"$gte": 100}', ["100", "1e999", "9" * 5000, "1e" + "9" * 30, "[1, 200]"], ["99.9", '"250"', "true", None]),
        ('{"$gt": 1, "$lt": 3}', ["2", "[0, 2]"], ["1", "3", "[0, 4]"]),
        ('{"$lte": "2026-02"}', ['"2026-01-31"', '"2026-02"'], ['"2026-02-01"', "1"]),
        ('{"$in": [1, "a"]}', ["1.0", '["b", "a"]'], ["true", "{}", None]),
        ('{"$nin": [1, "a"]}', ["true", "[]", None], ["1", '["b", "a"]']),
        ('{"$neq": "a"}', ['"b"', "[]", None], ['"a"', '["a", "b"]']),
        ('{"$eq": [1]}', ["[1.0]"], ["[true]", "[1, 1]", "1"]),
        ('{"$startsWith": "a", "$endsWith": "z"}', ['"a-z"'], ['"A-z"', '["a", "z"]', "1"]),
        ('{"$exists": true}', ["null", "[]"], [None]),
        ('{"$exists": false}', [None], ["null", "[]"]),
        ('{"b": {"$exists": false}}', ["{}", None], ['{"b": 1}']),
        ('{"$and": ["a", "b"]}', ['["b", "c", "a"]'], ['"a"', None]),
        ('{"$or": [1, {"$gt": 5}]}', ["1", "6"], ["2", None]),
        ('{"$not": {"b": 1}}', ['[{"b": 2}]', None], ['[{"b": 2}, {"b": 1}]']),
        ('{"b": 1, "$or": [{"c": 1}]}', ['[{}, {"b": 1, "c": 1}]'], ['[{"b": 1}, {"c": 1}]']),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_condition_matches_what_it_should_and_nothing_else(wanted, passing, failing):
    """None stands for a missing key."""
    payloads = {value: "{}" if value is None else f'{{"a": {value}}}' for value in passing + failing}
    assert [value for value, payload in payloads.items() if matches(f'{{"a": {wanted}}}', payload)] == passing


def test_the_deepest_payload_is_checked_by_the_deepest_filter():
    wanted = '{"a": ' * 16 + "1" + "}" * 16
    assert matches(wanted, ("[" * 15 + '{"a": ') * 16 + "1" + ("}" + "]" * 15) * 16)


def test_a_filter_is_stored_on_one_line_with_its_numbers_as_written():
    assert clean_filter('\ufeff {\r\n  "a": {"$GTE": 1.10}\n}\n') == '{"a":{"$GTE":1.10}}'
    assert matches('{"a": {"$startswith": "x"}}', '{"a": "xy"}')
    assert [clean_filter(blank) for blank in (None, " ", "null", "{ }", '""')] == [None] * 5


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ('{"total": {"$gteq": 1}}', "filter.total: '$gteq' is not one of $eq, "),
        ('{"$or": [{"a": {"$in": 1}}]}', "filter.$or[0].a.$in: takes a list of plain values."),
        ('{"a": {"$in": [{}]}}', "takes a list of plain values"),
        ('{"a": {"$gt": true}}', "takes a number or a string"),
        ('{"a": {"$endsWith": 1}}', "takes a string"),
        ('{"a": {"$exists": "yes"}}', "takes true or false"),
        ('{"$and": []}', "takes a list of one or more filters"),
        ('{"region": ["eu", "us"]}', 'filter.region: is a list; write {"$in"'),
        ('{"a": 1, "a": 2}', "has the key 'a' twice"),
        ("[1]", "must be a JSON object"),
        ("{'a': 1}", "is not valid JSON"),
        ('{"a": NaN}', "is not valid JSON"),
        ('{"a": "\\ud83d"}', "half of a surrogate pair"),
        ('{"a": ' * 17 + "1" + "}" * 17, "nested more than 16 levels"),
        (json.dumps({"a": "x" * 8185}), "longer than 8,192 bytes"),
        (json.dumps(dict.fromkeys(range(65), 1)), "more than 64 conditions"),
        (json.dumps({"$or": [1] * 64}), "more than 64 conditions"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_filter_is_refused_with_its_cause(wanted, message):
    with pytest.raises(Invalid) as refusal:
        clean_filter(wanted)
    assert message in refusal.value.detail


def test_a_filter_at_its_limits_is_taken():
    assert clean_filter(json.dumps({"a": "x" * 8184}))
    assert clean_filter(json.dumps(dict.fromkeys(range(64), 1)))


def test_a_payload_is_parsed_once_and_only_for_a_filter(monkeypatch):
    parsed, parse = [], filters.parse_payload
    monkeypatch.setattr(filters, "parse_payload", lambda payload: parsed.append(payload) or parse(payload))
    assert matching([(b'{"a": 1}', ['{"a":1}', '{"a":2}']), (b"{}", [])]) == [{'{"a":1}'}, set()]
    assert parsed == [b'{"a": 1}']


# A second implementation: the manual's sentences, one by one, with no compiling and no thought of speed.

ABSENT = object()
ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def kind(value):
    return float if type(value) is int else type(value)


def canonical(value):
    return value is not ABSENT and json.dumps(json.loads(json.dumps(value), parse_int=float), sort_keys=True)


def naive(wanted, value):
    if not isinstance(wanted, dict):
        wanted = {"$eq": wanted}
    if not wanted:
        return value is not ABSENT
    if all(holds(key, operand, value) for key, operand in wanted.items()):
        return True
    on_the_whole = set(wanted) <= {"$neq", "$nin", "$exists", "$and", "$or", "$not"}
    return isinstance(value, list) and not on_the_whole and any(naive(wanted, item) for item in value)


def holds(key, operand, value):
    match key:
        case "$eq":
            return canonical(value) == canonical(operand)
        case "$in":
            return canonical(value) in [canonical(each) for each in operand]
        case "$neq" | "$nin":
            return not naive({key.replace("n", "", 1): operand}, value)
        case "$gt" | "$gte" | "$lt" | "$lte":
            return kind(value) is kind(operand) and ORDERINGS[key](value, operand)
        case "$startsWith":
            return isinstance(value, str) and value[: len(operand)] == operand
        case "$endsWith":
            return isinstance(value, str) and value[::-1][: len(operand)] == operand[::-1]
        case "$exists":
            return operand == (value is not ABSENT)
        case "$not":
            return not naive(operand, value)
        case "$and":
            return False not in [naive(each, value) for each in operand]
        case "$or":
            return True in [naive(each, value) for each in operand]
    if isinstance(value, list):
        return False
    return naive(operand, value[key] if isinstance(value, dict) and key in value else ABSENT)


# Few keys and values, so that filters and payloads often meet.
KEYS, TEXTS, NUMBERS = ["a", "b"], ["", "1", "x", "xy", "y"], [0, 1, 1.0, 1.5, 2]
PLAIN = [*TEXTS, *NUMBERS, True, False, None]


def some_value(chance, depth):
    shape = chance.choice(["plain", "list", "object", "object"]) if depth else "plain"
    if shape == "list":
        return [some_value(chance, depth - 1) for _ in range(chance.randint(0, 3))]
    if shape == "object":
        return {key: some_value(chance, depth - 1) for key in KEYS if chance.random() < 0.8}
    return chance.choice(PLAIN)


def some_filter(chance, depth):
    if not depth or chance.random() < 0.2:
        return chance.choice([*PLAIN, {}])
    operands = {
        **dict.fromkeys([*KEYS, "$not"], lambda: some_filter(chance, depth - 1)),
        **dict.fromkeys(["$and", "$or"], lambda: [some_filter(chance, depth - 1) for _ in range(2)]),
        **dict.fromkeys(["$eq", "$neq"], lambda: some_value(chance, chance.randint(0, 1))),
        **dict.fromkeys(["$in", "$nin"], lambda: chance.sample(PLAIN, chance.randint(0, 4))),
        **dict.fromkeys(ORDERINGS, lambda: chance.choice(TEXTS + NUMBERS)),
        **dict.fromkeys(["$startsWith", "$endsWith"], lambda: chance.choice(TEXTS)),
        "$exists": lambda: chance.random() < 0.5,
    }
    assert set(operands) == {*KEYS, *filters.OPERATORS}
    return {key: operands[key]() for key in chance.choices([*operands, *KEYS * 4], k=chance.choice([1, 1, 2]))}


@settings(max_examples=40)
@given(st.randoms(use_true_random=True))
def test_filters_agree_with_a_naive_second_implementation(chance):
    wanted = {clean_filter(json.dumps(each)): each for each in ({"a": some_filter(chance, 3)} for _ in range(40))}
    payloads = [{"a": some_value(chance, 3)} for _ in range(15)] + [some_value(chance, 3) for _ in range(5)]
    expected = [{text for text, each in wanted.items() if naive(each, payload)} for payload in payloads]
    assert matching([(json.dumps(payload).encode(), list(wanted)) for payload in payloads]) == expected
    assert 0 < sum(map(len, expected)) < len(wanted) * len(payloads)


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        ({"order": {"status": "paid"}}, True),
        ({"order": [{"status": "open"}, {"status": ["paid"]}]}, True),
        ({"order.status": "paid", "order": {"status": "open"}}, True),
        ({"order.status": "open", "order": {"status": "paid"}}, False),
        ({"order": {"status": "open"}}, False),
        ({"order": "paid"}, False),
    ],
)
def test_a_key_with_dots_matches_a_key_of_that_name_or_else_the_path(payload, expected):
    assert matches('{"order.status": "paid"}', json.dumps(payload)) is expected


@settings(max_examples=40)
@given(st.randoms(use_true_random=True))
def test_a_path_matches_exactly_what_its_nested_form_does(chance):
    for _ in range(20):
        steps = chance.choices(KEYS, k=chance.randint(2, 3))
        nested = condition = some_filter(chance, 1)
        for step in reversed(steps):
            nested = {step: nested}
        payload = json.dumps(some_value(chance, 4))
        assert matches(json.dumps({".".join(steps): condition}), payload) == matches(json.dumps(nested), payload)


def test_a_path_may_have_more_steps_than_any_payload_has_levels():
    assert matches(json.dumps({".".join("a" * 4000): {"$exists": False}}), '{"a": {"a": 1}}')
