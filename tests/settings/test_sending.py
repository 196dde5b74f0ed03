import pytest

from webhooks_admin.settings import parse_settings
from webhooks_admin.settings.sending import differences, is_unconfigured, lacks_reach, profile_of


def settings(**values):
    return parse_settings({f"webhooks.{name}": value for name, value in values.items()}, {})


def test_the_same_settings_in_other_words_are_no_difference():
    one = settings(allowed_networks="10.0.0.0/8, ::1", retry_cap="9h", data_dir="a", log_level="debug")
    other = settings(allowed_networks="::1/128 10.0.0.0/8", retry_cap="540m", max_in_flight="8")

    assert differences(profile_of(one), profile_of(other)) == []


def test_a_difference_is_named_with_both_values_but_without_a_password():
    web = settings(retry_schedule="1m, 5s", proxy_url="http://squid:hunter2@proxy.test:3128")

    assert list(map(str, differences(profile_of(settings(retry_schedule="5s, 1m")), profile_of(web)))) == [
        "proxy_url is none (the web process has proxy.test:3128)",
        "retry_schedule is 5s, 60s (the web process has 60s, 5s)",
    ]


def test_a_setting_that_only_one_release_has_is_no_difference():
    own = profile_of(settings())

    assert differences({**own, "newer": "1"}, own) == differences(own, {**own, "newer": "1"}) == []


def test_where_the_database_is_does_not_count_as_a_sending_setting():
    assert is_unconfigured(settings(data_dir="elsewhere", queue_url="redis://127.0.0.1"))
    assert not is_unconfigured(settings(max_attempts="3"))


@pytest.mark.parametrize(
    ("web", "lacks"),
    [
        ({"allowed_networks": "127.0.0.1"}, True),
        ({"guard": "off"}, True),
        ({"proxy_url": "http://proxy.test:3128"}, True),
        ({"max_attempts": "3", "allow_http": "true"}, False),
        ({}, False),
    ],
)
def test_only_what_decides_where_requests_go_is_lacking_reach(web, lacks):
    assert lacks_reach(profile_of(settings()), profile_of(settings(**web))) is lacks
