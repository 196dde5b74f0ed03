from webhooks_admin.settings import parse_settings
from webhooks_admin.settings.profiles import differences, profile_of


def settings(**values):
    return parse_settings({f"webhooks.{name}": value for name, value in values.items()}, {})


def test_the_same_settings_in_other_words_are_no_difference():
    one = settings(allowed_networks="10.0.0.0/8, ::1", retry_cap="9h", data_dir="a", log_level="debug")
    other = settings(allowed_networks="::1/128 10.0.0.0/8", retry_cap="540m", max_in_flight="8")

    assert differences(profile_of(one), profile_of(other)) == []


def test_a_difference_is_named_with_both_values_but_without_a_password():
    web = settings(retry_schedule="1m, 5s", proxy_url="http://squid:hunter2@proxy.test:3128")

    assert list(map(str, differences(profile_of(settings(retry_schedule="5s, 1m")), profile_of(web)))) == [
        "proxy_url is none (the installation has proxy.test:3128)",
        "retry_schedule is 5s, 60s (the installation has 60s, 5s)",
    ]


def test_a_setting_that_only_one_release_has_is_no_difference():
    own = profile_of(settings())

    assert differences({**own, "newer": "1"}, own) == differences(own, {**own, "newer": "1"}) == []
