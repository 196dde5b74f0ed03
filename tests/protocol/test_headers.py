import pytest

from webhooks_admin.errors import Invalid
from webhooks_admin.protocol.headers import MAX_HEADER_BYTES, MAX_HEADERS, clean_headers

RESERVED = [
    "Host",
    "CONTENT-LENGTH",
    "Content-Digest",
    "Transfer-Encoding",
    " connection",
    "Webhook-Id",
    "Signature-Input",
]


def test_surrounding_space_and_empty_rows_are_dropped():
    typed = {" X-Key ": " a  b\r\n", " ": "", "X-Empty": ""}
    assert clean_headers(typed) == {"X-Key": "a  b", "X-Empty": ""}


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        *(({name: "hunter2"}, "frames or signs") for name in RESERVED),
        *(({name: ""}, "not a header name") for name in ("X: hunter2", "X hunter2", "X=hunter2", "X\nhunter2", "Ü")),
        *(({"X": f"hunter2{char}x"}, "printable ASCII") for char in "\r\n\x00\x7fé\ud800"),
        ({"": "hunter2"}, "not a header name"),
        ({"X-Key": "hunter2", "x-key": "hunter2"}, "twice"),
        ({f"X-{number}": "hunter2" for number in range(MAX_HEADERS + 1)}, "more than"),
        ({"X": "hunter2".ljust(MAX_HEADER_BYTES, "x")}, "longer than"),
    ],
)
def test_a_header_that_cannot_be_sent_is_refused_without_repeating_its_value(headers, cause):
    with pytest.raises(Invalid, match=cause) as refusal:
        clean_headers(headers)
    assert "hunter2" not in refusal.value.detail
