"""A SQLite installation with a row in every table. `test_carrying.py` fails until a new table gets one here."""

import sqlite3
from contextlib import closing
from datetime import timedelta

import trustme
from sqlalchemy import update

from tests.support.network.certificates import identity
from tests.support.publishing import publish_message
from tests.support.releases import first_release
from tests.support.store import migrated, settings_with
from webhooks_admin.db.models import Attempt, Installation, RetractionTenant
from webhooks_admin.db.store import Store
from webhooks_admin.endpoints import editing
from webhooks_admin.incidents import freezes, retractions
from webhooks_admin.incidents.selector import Selector
from webhooks_admin.mail import records
from webhooks_admin.mail.news import Change, Mail, News
from webhooks_admin.plans.editing import update_tenant
from webhooks_admin.publishing import publisher
from webhooks_admin.publishing.allowances import Allowances
from webhooks_admin.recovery import recoveries
from webhooks_admin.recovery.scope import Scope
from webhooks_admin.retention import tenant_erasure


def fill_every_table(folder):
    """Return the database's file. Its `secret_key` is a file beside it."""
    first_release.make_database(f"sqlite:///{folder}/webhooks.db")
    (folder / "secret_key").write_text(first_release.SECRET_KEY)
    migrated(settings_with(data_dir=folder, secret_key=None))
    change(folder / "webhooks.db", "INSERT INTO form_records VALUES ('key', 'acme', x'00ff', 1)")
    change(folder / "webhooks.db", "INSERT INTO totals VALUES ('published', '', 7)")
    change(folder / "webhooks.db", "INSERT INTO delivery_rollups VALUES ('*', 0, 'first_success', 1 << 62, 1, 1 << 40)")
    change(folder / "webhooks.db", "INSERT INTO behind_endpoints SELECT id FROM endpoints")
    with open_source(folder / "webhooks.db") as source, source.write() as tx:
        oauth = {"token_url": "https://login.example/", "client_id": "a", "client_secret": "b"}
        options = {"timeout": 0.3, "accepted_statuses": [302, 409], "tls": identity(trustme.CA()), "oauth": oauth}
        editing.update_endpoint(tx, None, first_release.DISABLED, template='{"a": {{ payload.a }}}', **options)
        publish_message(tx, publisher.NewMessage("nobody", "a", b"1", tags=["Größe", "1"]))
        recoveries.start(tx, Scope(since=tx.now - timedelta(days=1))).status = "finished"
        freezes.freeze(tx, Selector(tag="Größe"), "A bad deploy")
        retraction = retractions.retract(tx, Selector(event_type="a.*"), tx.now - timedelta(days=1))
        tx.session.flush()
        tx.session.add(RetractionTenant(retraction_id=retraction.id, tenant="acme", already_sent=3))
        mail = Mail("acme", {"ops@acme.example": None}, [News(first_release.DISABLED, Change.DISABLED, tx.now)])
        records.claim(tx, mail)
        records.record(tx, mail, {})
        tx.execute(update(Installation).values(common_cause_seen_at=tx.now))
        plan = {"contact_emails": ["ops@acme.example"], "payload_retention": 3600, "publish_limit_per_minute": 5}
        update_tenant(tx, "acme", name="Größe", **plan)
        Allowances(tx, ["acme"], one_call=True).charge(["acme"])
        tx.execute(update(Attempt).where(Attempt.error_code.is_not(None)).values(error_message="Refused."))
        tenant_erasure.start(tx, "nobody")
    return folder / "webhooks.db"


def open_source(file):
    return closing(Store(settings_with(database_url=f"sqlite:///{file}", secret_key=first_release.SECRET_KEY)))


def change(file, statement):
    with closing(sqlite3.connect(file)) as database, database:
        database.execute(statement)
