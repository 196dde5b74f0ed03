"""tests/end_to_end/operations/test_upgrading.py has the same database deliver its backlog."""

import json
from contextlib import closing
from datetime import datetime

import pytest
import webtest
from sqlalchemy import func, select

from tests.support.releases import first_release as old
from tests.support.store import migrated, settings_with
from webhooks_admin.access import operators, portal_links
from webhooks_admin.db.models import Attempt, Base, ChunkedJob, Delivery, Endpoint, Message, Redelivery
from webhooks_admin.db.store import Store
from webhooks_admin.endpoints import editing, revisions
from webhooks_admin.recovery import bulk_redelivery
from webhooks_admin.runtime import open_runtime
from webhooks_admin.values.times import from_micros, to_micros
from webhooks_admin.web import make_app

_DELIVERY = Delivery.__table__.c
# Where the values of columns that are gone are now.
MOVED = {
    "messages": {"payload": Message.payload, "payload_pruned": Message.payload_pruned},
    "endpoints": {"paid_until": Endpoint.rate_limit_due_at},
    "deliveries": {
        "token": func.coalesce(_DELIVERY.dispatch_token, _DELIVERY.claim_id),
        "copies": _DELIVERY.requeue_count,
        "payload_size": func.coalesce(_DELIVERY.payload_size, len(old.PAYLOAD)),  # kept only while it is unfinished
    },
    "redeliveries": {
        "token": select(ChunkedJob.token).scalar_subquery(),
        "copies": select(ChunkedJob.requeue_count).scalar_subquery(),
        "dispatched_at": select(ChunkedJob.dispatched_at).scalar_subquery(),
    },
}


@pytest.fixture
def upgraded(request, backend, empty_url, tmp_path):
    queue_url = request.getfixturevalue("redis_server").new_database() if backend == "postgresql" else None
    if getattr(request, "param", None) == "queue in the database":
        queue_url = empty_url
    settings = settings_with(data_dir=tmp_path, database_url=empty_url, queue_url=queue_url, secret_key=old.SECRET_KEY)
    rows = old.make_database(settings.database)
    old.make_queue(settings.queue)
    with closing(open_runtime(migrated(settings))) as runtime:
        yield runtime, rows


def todays_table(name):
    return Delivery.__table__ if name == "deliveries" else Base.metadata.tables[name]


def test_every_row_of_the_first_release_is_kept_and_people_still_get_in(upgraded):
    runtime, rows = upgraded
    with runtime.store.read() as tx:
        for name, written in rows.items():
            assert tx.execute(select(func.count()).select_from(todays_table(name))).scalar() == len(written)
        for mapper in Base.registry.mappers:
            tx.session.scalars(select(mapper)).all()
        name, password = old.OPERATOR
        assert operators.password_matches(operators.operator_named(tx, name).password_hash, password)
        assert portal_links.link_for(tx, old.PORTAL_TOKEN).tenant == "acme"


def test_no_value_that_the_first_release_stored_is_changed(empty_url, tmp_path):
    def comparable(value):
        if isinstance(value, list | dict):
            return json.dumps(value)
        return to_micros(value) if isinstance(value, datetime) else value

    rows = old.make_database(empty_url)
    settings = migrated(settings_with(data_dir=tmp_path, database_url=empty_url, secret_key=old.SECRET_KEY))

    with closing(Store(settings)) as store, store.read() as tx:
        for name, written in rows.items():
            columns = {column.name: column for column in todays_table(name).c} | MOVED.get(name, {})
            for row in written:
                stored = tx.execute(select(*(columns[key] for key in row)))
                assert tuple(row.values()) in [tuple(map(comparable, values)) for values in stored]


def test_its_portal_link_still_opens_and_still_only_reads(upgraded):
    app = webtest.TestApp(make_app(upgraded[0]))
    endpoints = app.get(old.PORTAL_LINK).maybe_follow(status=200)
    assert old.LIVE in endpoints
    app.get(f"{endpoints.request.path}/{old.LIVE}", status=200)
    app.get(f"{endpoints.request.path}/{old.LIVE}/edit", status=403)


@pytest.mark.parametrize(
    ("backend", "upgraded"),
    [("sqlite", "own queue"), ("postgresql", "own queue"), ("postgresql", "queue in the database")],
    indirect=["upgraded"],
)
def test_every_job_that_the_first_release_queued_still_runs(upgraded, caplog):
    runtime, _ = upgraded
    huey, woken = runtime.queue.huey, []
    runtime.queue.on_tokens = woken.extend

    for task in huey.read_schedule():
        huey.enqueue(task)
    while huey.pending_count():
        huey.execute(huey.dequeue())

    assert woken[:2] == ["0000000000000001", "0000000000000002"]
    assert not [record for record in caplog.records if record.levelname in ("WARNING", "ERROR")]
    with runtime.store.read() as tx:
        assert tx.execute(select(Redelivery.status)).scalar_one() == "finished"


def test_a_run_of_the_first_release_knows_its_deliveries_and_can_be_cancelled(empty_url, tmp_path):
    settings = settings_with(data_dir=tmp_path, database_url=empty_url, secret_key=old.SECRET_KEY)
    rows = old.make_database(settings.database)
    [run] = rows["redeliveries"]
    with old.engine_for(settings.database).begin() as connection:
        # It has queued four: one arrived, one failed again, and two wait, of which one had failed before.
        connection.exec_driver_sql("UPDATE redeliveries SET queued = 4, status = 'finished', ended_at = created_at")
        connection.exec_driver_sql(
            "UPDATE deliveries SET status = 'pending', due_at = created_at, attempts = 0 "
            "WHERE event_type = 'case.later'"
        )
        connection.exec_driver_sql(
            "UPDATE deliveries SET priority = 2, series = 2, redelivered_at = created_at "
            "WHERE event_type IN ('case.succeeded', 'case.failed', 'case.later', 'case.queued')"
        )

    with closing(Store(migrated(settings))) as store, store.write() as tx:
        upgraded = tx.session.get(Redelivery, run["id"])
        assert (upgraded.arrived, upgraded.missed_again, upgraded.waiting) == (1, 1, 2)
        assert bulk_redelivery.cancel(tx, None, run["id"]).taken_back == 2
        restored = select(Delivery.status, Delivery.series, Delivery.attempts).order_by(Delivery.event_type)
        states = tx.execute(restored.where(Delivery.event_type.in_(["case.later", "case.queued"]))).all()
    assert states == [("failed", 1, 1), ("cancelled", 1, 0)]


def test_its_attempts_keep_the_url_of_the_upgrade_through_an_edit(upgraded):
    store = upgraded[0].store
    with store.write() as tx:
        url = tx.session.get(Endpoint, old.LIVE).url
        editing.update_endpoint(tx, None, old.LIVE, url="https://new.example/", headers={})
    with store.read() as tx:
        attempts = tx.session.scalars(select(Attempt).where(Attempt.endpoint_id == old.LIVE)).all()
        assert {outline.url for outline in revisions.outlines(tx, attempts).values()} == {url}


def test_a_link_of_the_first_release_works_until_its_tenants_links_are_ended(upgraded):
    runtime, rows = upgraded
    runtime.store.clock = lambda: from_micros(rows["portal_links"][0]["expires_at"] - 1)
    with runtime.store.write() as tx:
        assert portal_links.live_link_for(tx, old.PORTAL_TOKEN).tenant == "acme"
        assert portal_links.end_links(tx, "acme") == 1
        assert portal_links.live_link_for(tx, old.PORTAL_TOKEN) is None
