from ipaddress import ip_network

import pytest
from hypothesis import HealthCheck, given, reject, settings
from hypothesis import strategies as st

from webhooks_admin.errors import Invalid
from webhooks_admin.protocol.addresses import AddressPolicy
from webhooks_admin.protocol.urls import MAX_URL_LENGTH, check_destination, parse_url


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("\u00a0 HTTPS://Example.COM \r\n", "https://example.com/"),
        ("https://example.com:443?a=1#b", "https://example.com/?a=1"),
        ("http://example.com:443/A/../%2e/%zz?", "http://example.com:443/A/../%2e/%zz?"),
        ("https://example.com/a b/é?to=me@a.test", "https://example.com/a%20b/%C3%A9?to=me@a.test"),
        ("https://faß.example/", "https://xn--fa-hia.example/"),
        ("https://a_b.BÜCHER。example./", "https://a_b.xn--bcher-kva.example./"),
        ("https://[2001:DB9:0::1]:8443", "https://[2001:db9::1]:8443/"),
        ("https://good.example@evil.example/", "https://evil.example/"),
    ],
)
def test_a_url_is_sent_as_it_was_meant(typed, sent):
    assert parse_url(typed).absolute == sent


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        *((url, "must start with https://") for url in ("", "example.com/a", "ftp://a.test/", "https:/a.test")),
        *((f"https://a.test:{port}/", "port") for port in ("0", "65536", "-1", "x", "８０", "80:80")),
        *((f"https://{host}/", "host") for host in ("", "a..test", "a b.test", "%61.test", "x" * 64, "a.test\\@b")),
        *((f"https://{host}/", "host") for host in ("256.1.1.1", "1.2.3.4.5", "[::1", "[::1]8080", "[fe80::1%25lo]")),
        ("https://a.test/\r\nx: y", "line break"),
        ("https://a.test/\ud800", "broken character"),
        ("https://me:hunter2/#@a.test/", "In credentials, write"),
        ("https://me:hunter2@a.test/".ljust(MAX_URL_LENGTH + 1, "x"), "longer than"),
        ("https://u@a.test/".ljust(MAX_URL_LENGTH, "x"), "longer than"),  # once it is masked
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_a_malformed_url_is_refused_with_its_cause_and_without_its_password(typed, cause):
    with pytest.raises(Invalid, match=cause) as refusal:
        parse_url(typed)
    assert "hunter2" not in refusal.value.detail


@pytest.mark.parametrize(
    "host",
    ["127.1", "2130706433", "0x7f000001", "0177.0.0.1", "127.0.0.1.", "１２７。０。０。１", "0", "[::ffff:7f00:1]"],
)
def test_a_private_address_is_refused_however_it_is_spelled(host):
    with pytest.raises(Invalid, match="private address"):
        check_destination(parse_url(f"https://{host}/"), AddressPolicy(), allow_http=False)


def test_saving_follows_the_settings():
    url, network = parse_url("http://10.0.0.1/"), (ip_network("10.0.0.0/8"),)
    check_destination(url, AddressPolicy(allowed=network), allow_http=True)
    with pytest.raises(Invalid, match="allow_http"):
        check_destination(url, AddressPolicy(allowed=network), allow_http=False)
    with pytest.raises(Invalid, match="blocked_networks"):
        check_destination(url, AddressPolicy(guard=False, blocked=network), allow_http=True)


@pytest.mark.parametrize(
    "credentials", ["shop:2024#Field9", "shop:2024/Field9", "shop:?Field9", "a:b@c#Field9", "t#Field9"]
)
def test_credentials_that_end_early_are_refused_at_saving_and_still_parsed_at_sending(credentials):
    url = parse_url(f"https://{credentials}@hooks.example/in")
    with pytest.raises(Invalid, match="%23") as refusal:
        check_destination(url, AddressPolicy(), allow_http=False)
    assert "Field9" not in refusal.value.detail


@pytest.mark.parametrize(
    "url", ["a.test:8443/me@b.test", "a.test/#me@b.test", "app:8080/in?to=me@b.test", "app:8080/@me", "app/me@b.test"]
)
def test_an_at_sign_in_the_path_or_the_query_can_be_saved(url):
    check_destination(parse_url(f"https://{url}"), AddressPolicy(), allow_http=False)


def test_credentials_are_masked_whole():
    url = parse_url("https://me@a.test:p@ss@b.test/to/@me")
    assert (url.masked, url.userinfo) == ("https://***@b.test/to/@me", "me@a.test:p@ss")


@settings(max_examples=200, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from([*"@:/?#\\[]. é%", "a.test", "a.test", "80", "[::1]"]) | st.characters(), max_size=6))
def test_the_stored_form_of_a_url_leads_to_the_same_place(pieces):
    try:
        url = parse_url("https://" + "".join(pieces))
    except Invalid:
        reject()
    assert parse_url(url.masked).absolute == parse_url(url.absolute).absolute == url.absolute
    assert all("!" <= char <= "~" for char in url.absolute)
