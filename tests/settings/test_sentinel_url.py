import pytest

from webhooks_admin.errors import Misconfigured
from webhooks_admin.settings import parse_settings
from webhooks_admin.settings.sentinel_url import SentinelUrl, parse_sentinel_url


def parsed(url):
    return parse_sentinel_url(parse_settings({}, {"WEBHOOKS_QUEUE_URL": url}).queue, "queue_url")


def test_the_port_and_the_database_have_defaults():
    assert parsed("Redis+Sentinel://one,two:5000,[::1]:5001/mymaster") == SentinelUrl(
        [("one", 26379), ("two", 5000), ("::1", 5001)], "mymaster", 0, {}, {}, {}
    )


def test_the_servers_and_the_sentinels_have_logins_of_their_own():
    url = "rediss+sentinel://me:p%40,+:@one/7/2?sentinel_username=you&sentinel_password=a+b%26=&ssl_ca_certs=/ca.pem"
    assert parsed(url) == SentinelUrl(
        [("one", 26379)],
        "7",
        2,
        {"username": "me", "password": "p@,+:"},
        {"username": "you", "password": "a+b&="},
        {"ssl": True, "ssl_ca_certs": "/ca.pem"},
    )


@pytest.mark.parametrize(
    "rest",
    [
        ":hunter2@one:26379",
        ":hunter2@one:26379/0",
        ":hunter2@one:port/name/0",
        ":hunter2@one:65536/name/0",
        ":hunter2@one,,two/name/0",
        ":hunter2@one;two/name/0",
        ":hunter2@one/0/name",
        ":a@hunter2@one/name/0",
        ":1/hunter2@one/name/0",
        "one/name/0?password=hunter2",
        "one/name/0?sentinel_password=a&hunter2",
        "one/name/0?sentinel_password=a#hunter2",
        "one/name/0?sentinel_password=",
        "one/name/0?ssl_ca_certs=/ca.pem",
    ],
)
def test_a_wrong_url_is_refused_by_name_and_never_quoted(rest):
    with pytest.raises(Misconfigured, match="WEBHOOKS_QUEUE_URL") as refusal:
        parse_settings({}, {"WEBHOOKS_QUEUE_URL": f"redis+sentinel://{rest}"})
    assert "hunter2" not in str(refusal.value)
