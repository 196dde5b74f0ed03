"""Tests the CPU limit on schema checks. Without the limit, the costly cases here would take hours or exhaust memory."""

import json

import psutil
import pytest

from tests.support.waiting import wait_for
from webhooks_admin.errors import Invalid
from webhooks_admin.event_types import schema_check
from webhooks_admin.event_types.schema_check import check_against_schema

CHILDREN = {"children": {"items": {"$ref": "#"}}}
KINDS = [{"properties": {**CHILDREN, "type": {"const": name}}} for name in ("list", "item", "text")]


def check(schema, payload):
    check_against_schema(json.dumps(payload).encode(), json.dumps(schema).encode(), "outline.saved")


def outline(depth, leaf):
    return {"children": [outline(depth - 1, leaf)], "type": "list"} if depth else {"type": leaf}


def helpers():
    running = (child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE)
    return [child for child in running if schema_check.__name__ in child.cmdline()]


@pytest.mark.parametrize("keyword", ["oneOf", "anyOf"])
def test_a_typo_deep_under_a_recursive_schema_is_refused_less_exactly(keyword):
    check({keyword: KINDS}, outline(100, "text"))
    with pytest.raises(Invalid, match=r"payload: breaks the schema of outline\.saved; finding where"):
        check({keyword: KINDS}, outline(100, "typo"))
    with pytest.raises(Invalid, match=f"listed in the '{keyword}' keyword"):
        check({keyword: KINDS}, outline(1, "typo"))


def test_a_fault_behind_a_part_that_is_costly_to_pass_is_refused_less_exactly():
    twice = {"allOf": [{"properties": CHILDREN}, KINDS[0]]}
    with pytest.raises(Invalid, match="finding where"):
        check(twice, {"children": [outline(100, "list"), {"type": "typo"}]})


@pytest.mark.parametrize(
    ("schema", "quick", "costly"),
    [
        ({"not": {"pattern": "(?=.*x)(?=.*y)"}}, "a", "a" * 100_000),
        ({"uniqueItems": True}, [1, 2], [10**30 + number for number in range(5000)]),
    ],
    ids=["pattern", "uniqueItems"],
)
def test_a_check_that_would_cost_out_of_proportion_is_given_up(schema, quick, costly):
    with pytest.raises(Invalid, match="takes too long to check"):
        check(schema, costly)
    check(schema, quick)


def test_a_large_ordinary_payload_is_judged_and_described_exactly():
    schema = {"items": {"properties": {"sku": {"pattern": "^(?!-)[a-z0-9-]+$"}}}, "uniqueItems": True}
    lines = [{"sku": f"sku-{number}", "count": number} for number in range(28_000)]
    check(schema, lines)
    with pytest.raises(Invalid, match=r"payload\[28000\]\.sku"):
        check(schema, [*lines, {"sku": "-"}])


def test_a_valid_payload_under_an_ordinary_schema_needs_no_helper():
    schema_check._helpers.close_idle()
    check({"oneOf": KINDS, "propertyNames": {"pattern": "^[a-z]+$"}}, outline(3, "text"))
    assert helpers() == []


def test_a_helper_is_used_again_and_one_that_was_killed_is_replaced():
    schema_check._helpers.close_idle()
    for _ in range(3):
        check({"uniqueItems": True}, [1])
    [helper] = helpers()
    helper.kill()
    wait_for(lambda: not helpers(), "the helper's end")
    with pytest.raises(Invalid, match="non-unique"):
        check({"uniqueItems": True}, [1, 1])
