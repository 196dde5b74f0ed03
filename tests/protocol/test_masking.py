import html
import json
import string
from base64 import b64encode
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from webhooks_admin.protocol.masking import Mask, credentials, url_secrets, with_origins_only
from webhooks_admin.protocol.oauth import OAuth
from webhooks_admin.protocol.urls import origin_of


def in_json(text):
    return json.dumps(text)[1:-1]


SPELLINGS = [
    str,
    in_json,
    lambda text: in_json(text).replace("/", "\\/"),
    lambda text: in_json(in_json(text)),
    lambda text: "".join(in_json(one) if not one.isascii() or one.isalnum() else f"\\u{ord(one):04X}" for one in text),
    quote,
    quote_plus,
    lambda text: quote(text, safe="").lower(),
    html.escape,
]
secrets = st.text(string.ascii_lowercase + string.digits + string.punctuation + " é😀", min_size=5, max_size=30).map(
    lambda rest: f"key{rest}z"
)


@given(secrets, st.sampled_from(SPELLINGS))
def test_a_secret_is_masked_however_it_is_escaped_and_the_rest_is_left(secret, spell):
    assert Mask([secret]).apply(f"A%20B &lt; {spell(secret)} OR {spell(secret)}.") == "A%20B &lt; *** OR ***."


@pytest.mark.parametrize("spell", SPELLINGS)
def test_a_secret_is_masked_wherever_the_reply_is_cut(spell):
    secret = 'key/a+b="é&d-and/a-long-end'
    for length in range(3, len(spell(secret)) + 1):
        assert Mask([secret]).apply("BAD " + spell(secret)[:length], truncated=True) == "BAD ***"
    assert Mask([secret]).apply("bad key") == "bad key"


@given(st.text("%\\&#;u0123dDcxamp", max_size=40), st.booleans())
def test_a_text_without_a_secret_is_left_as_it_is(text, truncated):
    assert Mask(["zebra-crossing"]).apply(text, truncated=truncated) == text


def test_a_reply_that_is_little_but_secrets_is_masked_as_a_whole():
    assert Mask(["abcdefgh"]).apply("abcdefgh " * 500) == "*** " * 500
    assert Mask(["abcdefgh"]).apply("abcdefgh " * 501) == "***"


def test_overlapping_secrets_leave_nothing_of_either():
    assert Mask(["abcdefgh", "efghijkl"]).apply("<abcdefghijkl>") == "<***>"


@pytest.mark.parametrize(
    "repeated",
    [
        "the-bearer-token",
        "the-session-id",
        "in-a-basic-header",
        "the user",
        "p@ssword",
        "p%40ssword",
        b64encode(b"the user:p@ssword").decode(),
        "client secret",
        b64encode(b"the-client-id:client+secret").decode(),
    ],
)
def test_each_part_of_a_credential_is_masked(repeated):
    headers = {
        "Authorization": "Bearer the-bearer-token",
        "Cookie": "a=1; session=the-session-id",
        "X-Login": "Basic " + b64encode(b"me:in-a-basic-header").decode(),
    }
    oauth = OAuth("https://login.example", "the-client-id", "client secret")
    mask = Mask(credentials(headers, "the%20user:p%40ssword", oauth))
    assert mask.apply(f"the-client-id: {repeated}?") == "the-client-id: ***?"


def test_values_under_eight_characters_need_no_mask():
    assert not Mask(credentials({"X-Env": "staging", "X-Odd": "Basic !"}, "", None))


def test_a_path_is_masked_whole_in_parts_and_decoded():
    mask = Mask(url_secrets("/T1/caf%C3%A9-token?sig=signature"))
    assert mask.apply("POST /T1/café-token, café-token, signature, T1") == "POST ***, ***, ***, T1"


@pytest.mark.parametrize(
    ("text", "cut"),
    [
        ("points to https://a.example/x,y, but", "points to https://a.example, but"),
        ('{"to":"https:\\/\\/u:p@a.example:81\\/x?a\\u0026b","n":1}', '{"to":"https:\\/\\/a.example:81","n":1}'),
        ('<a href="HTTP://[::1]?key">here</a>', '<a href="HTTP://[::1]">here</a>'),
    ],
)
def test_urls_in_a_text_are_cut_to_their_origins(text, cut):
    assert with_origins_only(text) == cut


@pytest.mark.parametrize("rest", ["", "/", "/a@b", "?key=1", "#key"])
@pytest.mark.parametrize("host", ["a.example", "[::1]:8443", "bücher.example:444"])
def test_an_origin_has_neither_credentials_nor_anything_after_the_port(host, rest):
    assert origin_of(f"https://***@{host}{rest}") == f"https://{host}"
