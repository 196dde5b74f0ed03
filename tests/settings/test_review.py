from datetime import timedelta

import pytest
from sqlalchemy import update

from tests.support.installation import CHECKOUT
from tests.support.store import migrated, settings_with
from webhooks_admin.db.models import Installation
from webhooks_admin.db.store import SYSTEM
from webhooks_admin.errors import Invalid, Misconfigured
from webhooks_admin.installation.rekeying import rekey
from webhooks_admin.settings import load_settings, parse_settings, warnings_about
from webhooks_admin.settings.schema import DECLARATIONS
from webhooks_admin.web import main

LONG_VARIABLE = "${hunter2_IS_THE_NAME_OF_A_LONG_VARIABLE}"
OF_OTHER_PROGRAMS = {
    "WEBHOOK_URL": "https://chat.test",
    "WEBHOOK_SECRET": "hunter2",
    "WEBHOOK_TIMEOUT": "5",
    # Kubernetes sets these for services called webhooks, webhooks-admin and webhooks-proxy.
    "WEBHOOKS_PORT": "tcp://10.0.0.1:80",
    "WEBHOOKS_PORT_80_TCP_ADDR": "10.0.0.1",
    "WEBHOOKS_ADMIN_SERVICE_HOST": "10.0.0.2",
    "WEBHOOKS_PROXY_PORT": "tcp://10.0.0.3:3128",
    "WEBHOOKS_PROXY_SERVICE_PORT_HTTP": "3128",
}


@pytest.fixture
def review(tmp_path):
    def run(lines="", **environ):
        (file := tmp_path / "my.ini").write_text(f"[app:main]\nuse = egg:webhooks-admin\n{lines}\n")
        return list(warnings_about(load_settings(file, environ), environ))

    return run


@pytest.mark.parametrize(
    ("lines", "refusal"),
    [
        (
            "webhook.max_attempts = 3",
            "webhook.max_attempts is not a setting. Did you mean webhooks.max_a",
        ),
        ("WEBHOOKS_SECRET_KEY = hunter2", "Did you mean webhooks.secret_key?"),
        ("webhooks.includes = mine\nwebhooks_admin.guard = off", "Did you mean webhooks.guard?"),
        ("[DEFAULT]\nmax_atempts = 3", "Did you mean webhooks.max_attempts?"),
        ("sqlalchemy.url = postgresql://:hunter2@h", "sqlalchemy.url is not a setting"),
        ("listen = *:80", "Move it under [server:main]"),
        ("[server:main]\nlistn = *:80", "listn is not a setting of [server:main]. Did you mean listen?"),
        ("[server:main]\nmax_attempts = 3", "Did you mean webhooks.max_attempts under [app:main]?"),
        ("[Server]\nlisten = *:80", "The section [Server] is not read. Did you mean [server:main]?"),
        ("  webhooks.secret_key = hunter2", "webhooks.secret_key is indented, so it would be read as part of use"),
        ("webhooks.app_name = Shop\n\twebhooks.guard: off", "webhooks.guard is indented"),
        ("[server:main]\nuse = egg:webhooks-admin\n listen=*:80", "listen is indented"),
        ("webhooks.queue_url = redis://:$PASSWORD@hunter2", "that WEBHOOKS_QUEUE_URL_FILE names"),
        ("webhooks.data_dir = %(base)s/data", "none is expanded"),
        ("webhooks.data_dir = $HOME/data", "none is expanded"),
        ("webhooks.payload_retention = 30", "Write 30d for days, or 30s if seconds are meant"),
        ("webhooks.history_retention = '86399'", "has no unit"),
        ("webhooks.history_retention = 0", "The longest is 36500d"),
        ("webhooks.history_retention = 6m", "minutes or months?"),
        ("webhooks.retry_schedule = 5m, 1h 30m, 8h", "Write 1h30m for one wait, or 1h, 30m for two"),
        ("webhooks.retry_schedule = 5 min 1 d 2 h", "Write 1d2h for one wait"),
    ],
)
def test_what_would_be_misread_stops_the_start_with_a_message_that_holds_no_secret(review, lines, refusal):
    with pytest.raises(Misconfigured) as raised:
        review(lines)
    assert refusal in str(raised.value)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("variable", "meant"),
    [
        ("WEBHOOKS_GAURD", "WEBHOOKS_GUARD"),
        ("WEBHOOK_MAX_ATTEMPTS", "WEBHOOKS_MAX_ATTEMPTS"),
        ("webhooks_admin_guard", "WEBHOOKS_GUARD"),
        ("WEBHOOKS_DATABSE_URL_FILE", "WEBHOOKS_DATABASE_URL_FILE"),
        ("WEBHOOKS_DB_URL", "WEBHOOKS_DATABASE_URL"),
        ("WEBHOOKS_CONFIG_FILE", "WEBHOOKS_CONFIG"),
    ],
)
def test_a_near_miss_in_the_environment_stops_the_start(review, variable, meant):
    with pytest.raises(Misconfigured, match=rf"^{variable} is not a setting\. Did you mean {meant}\?$"):
        review(**{variable: "hunter2"})


@pytest.mark.parametrize(
    ("variable", "value", "warning"),
    [
        ("WEBHOOKS_URL", "hunter2", "WEBHOOKS_URL is not a setting and is ignored."),
        ("WEBHOOKS_API_KEY", "hunter2", "WEBHOOKS_API_KEY is not a setting and is ignored."),
        ("WEBHOOKS_SECRET_KEY", LONG_VARIABLE, "secret_key seems to hold a variable"),
        ("WEBHOOKS_BREAKER_AFTER", "'5'", "is read as 5 seconds"),
        ("WEBHOOKS_TOTAL_TIMEOUT", "10000", "is read as 10000 seconds"),
    ],
)
def test_what_is_allowed_but_doubtful_gets_a_warning(review, variable, value, warning):
    [found] = review(**{variable: value})
    assert warning in found
    assert "hunter2" not in found


@pytest.mark.parametrize(
    "lines",
    [
        "pyramid.reload_templates = true\njinja2.directories = mine",
        "webhooks.includes =\n  mine\n  yours\nmine.colour = red",
        "[DEFAULT]\nbase = /srv\n[server:main]\nport = 80",
        "[server:main]\nuse = egg:waitress\nthreads = 4",
        "webhooks.allowed_networks =\n  10.0.0.0/8\n  fd00::/8",
        "webhooks.payload_retention = 30s\nwebhooks.history_retention = 86400\nwebhooks.breaker_after = 0",
        "webhooks.connect_timeout = 1\nwebhooks.retry_base = 5\nwebhooks.probe_interval = 30",
        "webhooks.retry_schedule = 5s 5m 1h30m 8h 8h\nwebhooks.retry_cap = 1h 30m",
        "webhooks.retry_schedule = 1h, 30m",
        "webhooks.history_retention = 6min",
        "webhooks.queue_url = redis://:pa$$W0RD@h",
    ],
)
def test_what_is_read_as_written_gets_none(review, lines):
    assert review(lines, **OF_OTHER_PROGRAMS) == []


def test_the_defaults_and_the_files_that_we_ship_get_none(review):
    defaults = {f"WEBHOOKS_{name.upper()}": declaration.default for name, declaration in DECLARATIONS.items()}
    assert review(**defaults) == []
    for file in CHECKOUT.glob("*.ini"):
        assert list(warnings_about(load_settings(file, {}), {})) == []


def test_the_advice_on_a_schedule_gives_what_it_says():
    def minutes(written):
        schedule = parse_settings({"webhooks.retry_schedule": written}, {}).retry_schedule
        return [wait / timedelta(minutes=1) for wait in schedule]

    assert (minutes("5m, 1h, 30m, 8h"), minutes("5m, 1h30m, 8h")) == ([5, 60, 30, 480], [5, 90, 480])


def test_a_refusal_says_that_a_variable_is_not_expanded(review):
    with pytest.raises(Misconfigured, match=r"32 characters or more.* A variable in a value is not expanded"):
        review("webhooks.secret_key = ${KEY}")


def test_a_file_that_paste_has_read_is_checked_too(tmp_path):
    (file := tmp_path / "my.ini").write_text("[app:main]\n[server:main]\nlistn = *:80\n")
    with pytest.raises(Misconfigured, match="Did you mean listen"):
        parse_settings({}, {}, read_from=str(file))


@pytest.mark.parametrize("backend", ["sqlite"])
def test_an_application_that_paste_loads_counts_as_a_web_process(store, make_store, tmp_path):
    (file := tmp_path / "my.ini").write_text("[app:main]\n")
    section = {f"webhooks.{name}": str(getattr(store.settings, name)) for name in ("data_dir", "secret_key")}
    registry = main({"__file__": str(file)}, **section, **{"webhooks.max_attempts": "3 # or so"}).registry
    registry.presence.stop()
    registry.runtime.close()
    assert make_store().settings.max_attempts == 3


def test_a_comment_that_paste_leaves_in_a_value_is_dropped(tmp_path):
    section = {"webhooks.app_name": "Shop  # ours", "webhooks.accent_color": "#0a7d55 ; green"}
    settings = parse_settings(section, {}, read_from=str(tmp_path / "my.ini"))
    assert (settings.app_name, settings.accent_color) == ("Shop", "#0a7d55")


@pytest.mark.parametrize("backend", ["sqlite"])
def test_a_variable_never_becomes_the_secret_key_but_one_that_is_still_opens(make_store, store, tmp_path):
    with pytest.raises(Invalid, match="none is expanded"):
        migrated(settings_with(data_dir=tmp_path / "new", secret_key=LONG_VARIABLE))
    with pytest.raises(Invalid, match="none is expanded"):
        rekey(store, LONG_VARIABLE, SYSTEM)
    with store.write() as tx:
        tx.execute(update(Installation).values(wrapped_key=tx.vault.wrapped(LONG_VARIABLE)))

    opened = make_store(secret_key=LONG_VARIABLE)

    assert migrated(opened.settings).secret_key == LONG_VARIABLE
