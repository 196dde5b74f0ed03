import pytest

from webhooks_admin.settings.admission import Person, parse_entries, role_for

LISTED = parse_entries('kim@a.test, @b.test, group:"On call"', "oidc_admins")


def is_listed(**claims):
    return role_for(Person.from_claims({"sub": "1", **claims}).entries, LISTED, ()) is not None


@pytest.mark.parametrize("address", ["kim@a.test", "Kim@A.TEST", "anybody@b.test"])
def test_a_listed_address_counts_only_once_it_is_verified(address):
    assert [is_listed(email=address, email_verified=yes) for yes in (True, "true")] == [True, True]
    assert not any(is_listed(email=address, email_verified=no) for no in (False, "false", None, 1, "yes"))
    assert not is_listed(email=address)


@pytest.mark.parametrize(
    "address",
    ["kim@a.test.example", "akim@a.test", "x@sub.b.test", "x@ab.test", "x@c.test@b.test", "\u212aim@a.test", "", None],
)
def test_an_address_that_only_resembles_a_listed_one_is_not_listed(address):
    assert not is_listed(email=address, email_verified=True)


@pytest.mark.parametrize("issuer", ["https://accounts.google.com", "accounts.google.com"])
def test_google_vouches_only_for_gmail_and_for_the_accounts_of_a_workspace(issuer):
    def entries(address, **claims):
        return Person.from_claims(
            {"sub": "1", "iss": issuer, "email": address, "email_verified": True} | claims
        ).entries

    assert entries("kim@a.test") == entries("kim@a.test", hd="") == entries("kim@notgmail.com") == []
    assert (
        entries("kim@a.test", hd="a.test") == entries("kim@a.test", iss="https://a.test") == ["kim@a.test", "@a.test"]
    )
    assert entries("Kim@GMail.com") == ["kim@gmail.com", "@gmail.com"]
    assert entries("kim@gmail.com", email_verified=False) == []


def test_a_group_counts_by_its_exact_name_and_cannot_pass_for_an_address():
    assert is_listed(groups=["Sales", "On call"])
    assert is_listed(groups="On call")
    assert not any(is_listed(groups=other) for other in (["on call"], "On call 2", ["kim@a.test"], [["On call"]], 1))
    assert not is_listed(email="group:On call", email_verified=True)


@pytest.mark.parametrize(
    ("admins", "viewers", "support", "role"),
    [
        ("", "", "@a.test", "support"),
        ("", "@a.test", "group:desk", "support"),
        ("", "group:desk", "@a.test", "read-only"),
        ("", "kim@a.test", "group:desk", "read-only"),
        ("", "group:staff", "group:desk", "support"),
        ("@a.test", "", "kim@a.test", "admin"),
        ("", "", "group:other", None),
    ],
)
def test_the_more_specific_entry_decides_between_read_only_and_support(admins, viewers, support, role):
    kim = Person("1", "kim@a.test", True, ("staff", "desk"))
    assert role_for(kim.entries, admins.split(), viewers.split(), support.split()) == role
