"""Tests that keys, portal links and single sign-on operators stored by releases 0.1 and 0.2 survive the migration."""

from contextlib import closing
from itertools import count
from pathlib import Path

import pytest
import sqlalchemy as sa
import webtest
from alembic import command
from alembic.config import Config

from tests.support.releases import first_release
from tests.support.store import migrated, settings_with
from webhooks_admin.access import api_keys, portal_links, provider_logins, sessions
from webhooks_admin.access.api_keys import hash_token
from webhooks_admin.db.store import Store
from webhooks_admin.runtime import open_runtime
from webhooks_admin.web import make_app

ISSUER = "https://login.test"
NEVER = 2**57  # microseconds, thousands of years ahead


class SecondRelease:
    """Writes rows and audit entries as release 0.2 did. Each token is the name of its key, link or operator."""

    def __init__(self, connection):
        self.connection, self.times = connection, count(1)

    def insert(self, table, **row):
        self.connection.execute(sa.table(table, *map(sa.column, row)).insert().values(row))

    def log(self, action, detail, actor="root", channel="cli"):
        now = next(self.times)
        entry = {"created_at": now, "channel": channel, "actor": actor, "action": action, "detail": detail}
        self.insert("audit_entries", id=f"aud_{now:032x}", **entry)
        return now

    def operator(self, name, read_only=False, **provider):
        row = {"name": name, "password_hash": "", "read_only": read_only, "created_at": 0, **provider}
        self.insert("operators", id=f"op_{name}", **row)
        self.insert("operator_sessions", token_hash=hash_token(name), operator_id=f"op_{name}", expires_at=NEVER)

    def key(self, name, maker, channel="console", first_release=False):
        now = self.log("api_key.created", name if first_release else f"{name} (key_{name})", maker, channel)
        self.insert("api_keys", id=f"key_{name}", name=name, hint="", token_hash=hash_token(name), created_at=now)

    def link(self, name, maker, channel="console"):
        self.log("portal_link.created", f"lnk_{name} (read-only)", maker, channel)
        row = {"token_hash": hash_token(name), "tenant": "acme", "read_only": True, "expires_at": NEVER}
        self.insert("portal_links", id=f"lnk_{name}", **row)


@pytest.fixture
def upgrade(empty_url, tmp_path):
    """Provide `upgrade(write)`, which lets `write` fill a release 0.2 database and then migrates that database.

    The call returns a function that opens the migrated database with the given settings.
    """

    def settings(**values):
        return settings_with(data_dir=tmp_path, database_url=empty_url, secret_key=first_release.SECRET_KEY, **values)

    def run(write):
        first_release.make_database(empty_url)
        with first_release.engine_for(empty_url).begin() as connection:
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(Path(__file__).parents[3] / "migrations"))
            command.upgrade(config, "0002")
            write(SecondRelease(connection))
        migrated(settings())
        return lambda **values: closing(Store(settings(**values)))

    return run


def restricted(store):
    with store.read() as tx:
        return {key.name for key in api_keys.restricted_keys(tx)}


def test_makers_come_from_the_audit_log_and_those_who_have_left_lose_their_keys_and_links(upgrade):
    def write(old):
        old.key("by the first bo", "bo", first_release=True)
        old.link("gone", "bo")
        old.log("operator.removed", "bo")
        old.log("operator.created", "bo (admin)")
        old.key("by the second bo", "bo")
        old.link("stays", "bo")
        old.key("before a renaming", "ada")
        old.log("operator.renamed", "ada is ada.berg")
        old.key("before a demotion", "cy")
        old.key("script", "cy", "cli")
        old.link("scripted", "script", "api")
        for name in ("bo", "ada.berg", "cy"):
            old.operator(name, read_only=name == "cy")

    with upgrade(write)() as store, store.write() as tx:
        assert {key.name: (key.created_by, key.maker_id) for key in api_keys.list_keys(tx)} == {
            "shop": (None, None),
            "by the first bo": ("bo (console)", None),
            "by the second bo": ("bo (console)", "op_bo"),
            "before a renaming": ("ada (console)", "op_ada.berg"),
            "before a demotion": ("cy (console)", "op_cy"),
            "script": ("cy (cli)", None),
        }
        assert restricted(store) == {"by the first bo", "before a demotion"}
        assert portal_links.live_link_for(tx, "gone") is None
        assert portal_links.live_link_for(tx, "stays").maker_id == "op_bo"
        assert portal_links.live_link_for(tx, "scripted").key_id == "key_script"
        assert sessions.operator_for(tx, "bo").name == "bo"


def test_admins_without_claims_keep_their_keys_for_as_long_as_whatever_can_have_let_them_in_is_listed(upgrade):
    listed, in_a_group, namesake = "ada@acme.test", "bo@acme.test", "cy@acme.test+0123abcd"

    def write(old):
        for name in (listed, in_a_group, namesake):
            old.operator(name, oidc_issuer=ISSUER, oidc_subject=name)
            old.key(name, name)

    opened = upgrade(write)

    def restricted_after_a_start_with(admins):
        with opened(oidc_issuer=ISSUER, oidc_client_id="console", oidc_admins=admins) as store:
            provider_logins.apply_settings(store)
            with store.read() as tx:
                assert sessions.operator_for(tx, listed) is None
            return restricted(store)

    assert restricted_after_a_start_with("ada@acme.test cy@acme.test group:sre group:dba") == set()
    assert restricted_after_a_start_with("ada@acme.test group:sre group:dba group:new") == {namesake}
    assert restricted_after_a_start_with("ada@acme.test group:sre") == {namesake, in_a_group}
    assert restricted_after_a_start_with("group:sre") == {namesake, in_a_group, listed}


def test_a_portal_link_of_the_second_release_opens_unless_that_release_had_ended_it(upgrade):
    def write(old):
        old.link("0a", "root", "cli")
        old.link("0b", "root", "cli")
        old.connection.execute(sa.text("UPDATE portal_links SET ended = true, expires_at = 1 WHERE id = 'lnk_0b'"))

    with upgrade(write)() as store, closing(open_runtime(store.settings)) as runtime:
        browser = webtest.TestApp(make_app(runtime))
        page = browser.get("/portal/enter?token=0a", status=303).follow(status=200)

        assert (page.request.path, page.html.select_one(".who strong").text) == ("/portal/lnk_0a/endpoints", "acme")
        assert "This link has been ended" in browser.get("/portal/enter?token=0b", status=403)
