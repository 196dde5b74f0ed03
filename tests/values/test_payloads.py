import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from webhooks_admin.errors import Invalid, TooLarge
from webhooks_admin.values.payloads import MAX_DEPTH, check_payload, decode_json, depths

awkward_text = st.text(st.sampled_from('[]{}"\\ud83\x00é😀\ud83d\ude00'))
values = st.recursive(
    st.none() | st.integers() | awkward_text, lambda inner: st.lists(inner) | st.dictionaries(awkward_text, inner)
)


def depth_of(value):
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(depth_of, value), default=0) if isinstance(value, list) else 0


@given(values)
def test_any_json_is_accepted_and_taken_out_of_a_body_untouched(value):
    payload = json.dumps(value).encode()
    check_payload(payload, len(payload))
    assert [bytes(raw) for raw in decode_json(msgspec.json.Decoder(list[msgspec.Raw]), b"[%b]" % payload)] == [payload]


@given(values)
def test_brackets_in_strings_do_not_count_as_nesting(value):
    assert max(depths(json.dumps(value).encode()), default=0) == depth_of(value)


def test_the_limits_are_exact():
    deepest = b"[" * MAX_DEPTH + b"]" * MAX_DEPTH
    check_payload(deepest, len(deepest))
    with pytest.raises(TooLarge, match="is 512 bytes; the limit is 511"):
        check_payload(deepest, len(deepest) - 1)
    with pytest.raises(Invalid, match="nested more than 256"):
        check_payload(b'{"a": %b}' % deepest, 1000)


@pytest.mark.parametrize(
    "payload",
    [b"", b"{'a': 1}", b"[1,]", b"NaN", b"01", b"1 2", b'"\n"', rb'"\ud83', rb'["\ud83d",]', b'"%b' % (b"[" * 300)],
)
def test_what_is_not_json_is_refused(payload):
    with pytest.raises(Invalid, match="payload: is not valid JSON"):
        check_payload(payload, 1000)


@pytest.mark.parametrize("payload", [b'"caf\xe9"', b'"\xed\xa0\xbd"', '"a"'.encode("utf-16")])
def test_what_is_not_utf_8_is_refused(payload):
    with pytest.raises(Invalid, match="payload: is not UTF-8"):
        check_payload(payload, 1000)
