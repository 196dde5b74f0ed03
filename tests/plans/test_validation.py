from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from webhooks_admin.errors import Invalid
from webhooks_admin.plans.validation import clean_value
from webhooks_admin.settings.values import retention
from webhooks_admin.values.times import format_duration


@pytest.mark.parametrize(
    ("typed", "stored"), [("  Müller & Söhne\n", "Müller & Söhne"), ("<b>Acme</b>", "<b>Acme</b>"), (" ", None)]
)
def test_a_name_is_trimmed_and_otherwise_kept(typed, stored):
    assert clean_value(typed, "name") == stored


@pytest.mark.parametrize("inside", ["\n", "\r", "\t", "\0", "\x1b", "\x85", "\u2028", "\u202e", "\ud800", "a" * 199])
def test_a_name_is_one_short_line(inside):
    with pytest.raises(Invalid, match=r"^name: "):
        clean_value(f"A{inside}B", "name")


def test_contacts_lose_their_blanks_repeats_and_the_case_of_their_domains():
    typed = [" Ops@Acme.Example\n", "", "ops@acme.example", "o'neil+hooks@bücher.example"]
    assert clean_value(typed, "contact_emails") == ["Ops@acme.example", "o'neil+hooks@xn--bcher-kva.example"]


@pytest.mark.parametrize(
    "address",
    [
        *("ops", "ops@", "@acme.example", "ops@acme", "ops@acme.example.", "ops@acme..example", "a..b@acme.example"),
        *("Ops <ops@acme.example>", "a@acme.example,b@acme.example", '"a b"@acme.example', "jörg@acme.example"),
        *("ops@acme.example\r\nBcc: x@other.example", "ops\n@acme.example", "ops@ac\nme.example", "ops@<b>.example"),
        *("=?utf-8?q?=0A?=@acme.example", "a" * 250 + "@acme.example", "ops@\ud800.example"),
    ],
    ids=ascii,
)
def test_a_contact_is_one_plain_address(address):
    with pytest.raises(Invalid, match=r"^contact_emails: .* is not a mail address"):
        clean_value([address], "contact_emails")


@given(st.integers(3600, 10**9) | st.integers(1, 10**4).map(lambda hours: hours * 3600))
def test_a_retention_is_written_so_that_it_reads_back(seconds):
    assert retention(format_duration(timedelta(seconds=seconds)), "retention") == timedelta(seconds=seconds)
