"""No connection is made here: the addresses are only values in a WSGI environment."""

import pytest
from pyramid.request import Request

from webhooks_admin.web import make_app

pytestmark = pytest.mark.parametrize("backend", ["sqlite"])

PROXY, CLIENT, CLAIMED = "10.0.0.2", "198.51.100.7", "203.0.113.9"
FORWARDED = {"For": CLIENT, "Proto": "https", "Host": "hooks.example.com"}


@pytest.fixture
def seen(make_runtime):
    """The client's address and the application's URL, as views see them."""

    def ask(peer, forwarded, path="/healthz", **settings):
        headers = {f"X-Forwarded-{name}": value for name, value in forwarded.items()}
        request = Request.blank(f"http://inner:6543{path}", headers=headers, remote_addr=peer)
        assert request.get_response(make_app(make_runtime(**settings))).status_code == 200
        assert request.client_addr == request.remote_addr
        return request.remote_addr, request.application_url

    return ask


@pytest.mark.parametrize(
    ("peer", "proxies"), [("127.0.0.1", None), ("::1", None), (CLAIMED, "10.0.0.0/8"), ("", "::/0")]
)
def test_forwarded_headers_from_anyone_else_are_ignored_also_from_loopback(seen, peer, proxies):
    assert seen(peer, FORWARDED, trusted_proxies=proxies) == (peer, "http://inner:6543")


@pytest.mark.parametrize("peer", [PROXY, f"::ffff:{PROXY}"])
def test_a_trusted_proxy_sets_the_address_the_scheme_and_the_host(seen, peer):
    assert seen(peer, FORWARDED, trusted_proxies="10.0.0.0/8") == (CLIENT, "https://hooks.example.com")


@pytest.mark.parametrize(
    ("hops", "client"),
    [
        (f"{CLAIMED}, {CLIENT}", CLIENT),
        (f"{CLAIMED},{CLIENT} , 10.0.0.3", CLIENT),
        (f"{CLIENT}:50123", CLIENT),
        ("[2001:db8::1]:50123", "2001:db8::1"),
        ("2001:db8::1", "2001:db8::1"),
        (f"{CLAIMED}, unknown", PROXY),
        ("10.0.0.4, 10.0.0.3", "10.0.0.4"),
    ],
)
def test_the_client_is_the_last_hop_that_is_not_a_trusted_proxy(seen, hops, client):
    assert seen(PROXY, {"For": hops}, trusted_proxies="10.0.0.0/8")[0] == client


@pytest.mark.parametrize(
    ("forwarded", "url"),
    [
        ({"Proto": "http, HTTPS", "Host": "a.example, b.example:8443"}, "https://b.example:8443"),
        ({"Proto": "javascript", "Host": "a.example/@b"}, "http://inner:6543"),
    ],
)
def test_only_the_proxys_own_well_formed_entry_counts(seen, forwarded, url):
    assert seen(PROXY, forwarded, trusted_proxies=PROXY)[1] == url


def test_public_url_wins_over_every_header(seen):
    url = "https://webhooks.example.org"
    assert seen(PROXY, FORWARDED, trusted_proxies=PROXY, public_url=url) == (CLIENT, url)
    assert seen(CLAIMED, {}, public_url=url) == (CLAIMED, url)


@pytest.mark.parametrize("path", ["/healthz", "/health/healthz"])
def test_a_prefix_works_whether_or_not_the_proxy_cuts_it_off(seen, path):
    assert seen(PROXY, {}, path, public_url="https://example.org/health/")[1] == "https://example.org/health"
