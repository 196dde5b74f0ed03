from pathlib import Path

import pytest

from webhooks_admin.errors import Misconfigured
from webhooks_admin.settings import load_settings, parse_settings, read_section
from webhooks_admin.settings.schema import DECLARATIONS

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture
def ini(tmp_path):
    def write(content, encoding="utf-8"):
        (tmp_path / "my.ini").write_bytes(content.encode(encoding))
        return tmp_path / "my.ini"

    return write


def test_the_environment_wins_over_the_file_and_the_file_over_the_defaults(ini):
    file = ini("[app:main]\nwebhooks.max_attempts = 3\nwebhooks.disable_after = 4\n")
    loaded = load_settings(None, {"WEBHOOKS_CONFIG": str(file), "WEBHOOKS_MAX_ATTEMPTS": "2"})
    assert (loaded.max_attempts, loaded.disable_after, loaded.sweep_batch) == (2, 4, 1000)


def test_a_named_file_wins_over_the_one_in_the_environment(ini):
    file = ini("[app:main]\nwebhooks.max_attempts = 3\n")
    assert load_settings(file, {"WEBHOOKS_CONFIG": "/no/such/file"}).max_attempts == 3


@pytest.mark.parametrize("blank", ["", "  ", '""'])
def test_a_blank_value_counts_as_left_out(blank):
    environment = {f"WEBHOOKS_{name.upper()}{end}": blank for name in DECLARATIONS for end in ("", "_FILE")}
    settings = parse_settings({"webhooks.max_attempts": "3", "webhooks.guard": blank}, environment)
    assert (settings, settings.given) == (parse_settings({"webhooks.max_attempts": "3"}, {}), {"max_attempts": "3"})


@pytest.mark.parametrize("content", [b"Shop/$(1)", b"Shop/$(1)\n", b'\xef\xbb\xbf"Shop/$(1)"\r\n\r\n'])
def test_a_value_can_come_from_a_file_however_it_was_saved(tmp_path, content):
    (file := tmp_path / "agent").write_bytes(content)
    settings = parse_settings({"webhooks.user_agent": "other"}, {"WEBHOOKS_USER_AGENT_FILE": str(file)})
    assert settings.user_agent == "Shop/$(1)"


@pytest.mark.parametrize(
    ("content", "environ", "message"),
    [
        (None, {}, "Cannot read the file that WEBHOOKS_DATABASE_URL_FILE names: No such file"),
        ("hunter2".encode("utf-16"), {}, "save it as UTF-8"),
        (b"hunter2", {}, "Wrong setting WEBHOOKS_DATABASE_URL_FILE"),
        (b"postgresql://me:${PASSWORD}@hunter2", {}, "none is expanded"),
        (b"sqlite:////one", {"WEBHOOKS_DATABASE_URL": "sqlite:////hunter2"}, "keep one of them"),
    ],
)
def test_a_file_that_gives_no_clear_value_stops_the_start(tmp_path, content, environ, message):
    file = tmp_path / "hunter2"
    if content:
        file.write_bytes(content)
    with pytest.raises(Misconfigured, match=message) as raised:
        parse_settings({}, {"WEBHOOKS_DATABASE_URL_FILE": str(file), **environ})
    assert "hunter2" not in str(raised.value)


def test_a_file_reads_the_same_as_an_editor_on_windows_saves_it(ini):
    clean = load_settings(ini("[app:main]\nwebhooks.app_name = Bücher\nwebhooks.max_attempts = 3\n"), {})
    saved = '[app:main]\r\n\r\nWebhooks.App_Name="Bücher"  \r\nwebhooks.max_attempts: 3 ; or more\r\n'
    assert load_settings(ini(saved, "utf-8-sig"), {}) == clean
    assert clean.app_name == "Bücher"


@pytest.mark.parametrize("password", ["p%40ss", "p%%40ss"])
def test_here_is_the_files_folder_and_a_percent_sign_needs_no_doubling(ini, password):
    file = ini(f"[app:main]\nwebhooks.data_dir = %(here)s/data\nwebhooks.queue_url = redis://:{password}@h\n")
    loaded = load_settings(file, {})
    assert (loaded.database, loaded.queue) == (f"sqlite:///{file.parent}/data/webhooks.db", "redis://:p%40ss@h")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[app:main]\nwebhooks.max_atempts = 3", "no setting webhooks.max_atempts. Did you mean webhooks.max_attempts"),
        ("[app:main]\nmax_attempts = 3", "must be written webhooks.max_attempts"),
        ("[app:main]\n[server:main]\nwebhooks.guard = off", r"move it under \[app:main\]"),
        ("[app:main]\nwebhooks.guard = on\nwebhooks.guard = off", r"set twice in .* \(line 3\)"),
        ("[app:main]\n\nhunter2", "Line 3 of"),
        ("webhooks.secret_key = hunter2", "Line 1 of"),
        ("[app]\n", r"no \[app:main\] section"),
    ],
)
def test_a_slip_in_the_file_is_named_without_quoting_the_line(ini, content, message):
    with pytest.raises(Misconfigured, match=message) as raised:
        load_settings(ini(content), {})
    assert "hunter2" not in str(raised.value)


def test_a_file_that_cannot_be_read_is_named(ini, tmp_path):
    with pytest.raises(Misconfigured, match="save it as UTF-8"):
        load_settings(ini("[app:main]", "utf-16"), {})
    with pytest.raises(Misconfigured, match=r"missing\.ini: No such file"):
        load_settings(tmp_path / "missing.ini", {})


def test_a_wrong_value_in_the_environment_names_the_variable():
    with pytest.raises(Misconfigured, match="WEBHOOKS_GUARD"):
        parse_settings({"webhooks.guard": "true"}, {"WEBHOOKS_GUARD": "perhaps"})


def test_postgresql_needs_a_secret_key():
    with pytest.raises(Misconfigured, match="Set secret_key"):
        parse_settings({"webhooks.database_url": "postgres://host/db"}, {})


def test_printing_the_settings_shows_no_secret():
    secrets = {"secret_key": "hunter2" * 5, "database_url": "postgres://:hunter2@h", "queue_url": "redis://:hunter2@h"}
    assert "hunter2" not in repr(parse_settings({f"webhooks.{name}": value for name, value in secrets.items()}, {}))


def test_only_the_development_file_opens_the_guard():
    development, production = (load_settings(CHECKOUT / f"{name}.ini", {}) for name in ("development", "production"))
    assert (development.allow_http, [network.is_loopback for network in development.allowed_networks]) == (
        True,
        [True, True],
    )
    assert (production.guard, production.allow_http, production.allowed_networks) == (True, False, ())
    assert read_section("server:main", CHECKOUT / "production.ini")["listen"].startswith("127.0.0.1:")


@pytest.mark.parametrize("written", ["#0a7d55", "#0A7D55  # our green", "0a7d55", '"#0a7d55"'])
def test_a_colour_in_the_file_is_not_taken_for_a_comment(ini, written):
    assert load_settings(ini(f"[app:main]\nwebhooks.accent_color = {written}\n"), {}).accent_color == "#0a7d55"


def test_an_issuer_needs_a_client_and_somebody_to_let_in():
    issuer = {"webhooks.oidc_issuer": "https://login.a.test/realm/.well-known/openid-configuration"}
    with pytest.raises(Misconfigured, match="also needs oidc_client_id and oidc_admins, oidc_viewers or oidc_support"):
        parse_settings(issuer, {})
    whole = parse_settings({**issuer, "webhooks.oidc_client_id": "c", "webhooks.oidc_viewers": "@a.test"}, {})
    assert whole.oidc_issuer == "https://login.a.test/realm"
