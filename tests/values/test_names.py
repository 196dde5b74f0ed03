import pytest

from webhooks_admin.errors import Invalid
from webhooks_admin.values.names import MAX_EVENT_TYPES, clean_name, clean_patterns, clean_text, wants


def test_a_name_is_trimmed_and_keeps_its_letter_case():
    assert clean_name(" Acme_1-a.b:c\n", "tenant") == "Acme_1-a.b:c"
    assert clean_name("x" * 128, "tenant") == "x" * 128


@pytest.mark.parametrize("text", ["", " ", "x" * 129, "a b", "a/b", "a\nb", "a\x00", "é", "٣"])
def test_a_bad_name_is_refused_in_a_printable_sentence(text):
    with pytest.raises(Invalid, match=r"^tenant: .* must be 1 to 128") as refusal:
        clean_name(text, "tenant")
    assert refusal.value.detail.isprintable()


@pytest.mark.parametrize(("text", "cause"), [("abcd", "longer than 3"), ("a\x00", "NUL"), ("\udc80", "broken")])
def test_text_that_cannot_be_stored_is_refused(text, cause):
    with pytest.raises(Invalid, match=cause):
        clean_text(text, "description", 3)


def test_patterns_lose_blanks_and_repeats():
    assert clean_patterns([" invoice.* ", "", "*", "invoice.*", "a"]) == ["invoice.*", "*", "a"]


@pytest.mark.parametrize(
    "entries", [["invoice*"], ["*.paid"], [".*"], ["a.*.b"], ["a, b"], [f"e{n}" for n in range(MAX_EVENT_TYPES + 1)]]
)
def test_a_bad_pattern_is_refused_with_an_example(entries):
    with pytest.raises(Invalid, match=r"invoice\.\*"):
        clean_patterns(entries)


@pytest.mark.parametrize(
    ("patterns", "wanted"),
    [
        ([], ["invoice", "invoice.paid", "invoice.item.added", "invoices.paid"]),
        (["*"], ["invoice", "invoice.paid", "invoice.item.added", "invoices.paid"]),
        (["invoice.*"], ["invoice.paid", "invoice.item.added"]),
        (["invoice", "invoice.item.*"], ["invoice", "invoice.item.added"]),
    ],
)
def test_a_prefix_matches_whole_words_at_any_depth(patterns, wanted):
    event_types = ["invoice", "invoice.paid", "invoice.item.added", "invoices.paid"]
    assert [event_type for event_type in event_types if wants(patterns, event_type)] == wanted
