"""What the second release stored is converted whole, and the work that it had begun goes on."""

import re
import time
from collections import Counter
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path

import psutil
import pytest
import sqlalchemy as sa

from tests.support.engine import Engine, reply
from tests.support.releases import second_release as old
from tests.support.releases.first_release import engine_for
from tests.support.servers import database_name
from tests.support.store import migrated, settings_with
from webhooks_admin.db import models
from webhooks_admin.db.by_message import deliveries_of
from webhooks_admin.db.database import open_database
from webhooks_admin.db.jobs import Kind
from webhooks_admin.db.upkeep.migrating import migrate
from webhooks_admin.errors import Misconfigured
from webhooks_admin.recovery import bulk_redelivery
from webhooks_admin.reports.diagnosis import cancels_of
from webhooks_admin.runtime import open_runtime
from webhooks_admin.usage.reading import list_usage
from webhooks_admin.values.times import from_micros, to_micros


class UpgradedEngine(Engine):
    def take(self, job, worker=0):
        if getattr(job, "kind", None) == Kind.ERASE:
            self.clock.advance(1)  # an erasure ends only once every cache has expired
        super().take(job, worker)

    def cases(self, model, *conditions):
        return {row.event_type for row in self.rows(model, *conditions)}

    def sent_to(self, tenant):
        cases = (claim.event_type.partition(".") for _, claim in self.sent)
        return [case for own_tenant, _, case in cases if own_tenant == tenant]


@pytest.fixture
def settings(request, backend, empty_url, tmp_path):
    queue_url = request.getfixturevalue("redis_server").new_database() if backend == "postgresql" else None
    return settings_with(data_dir=tmp_path, database_url=empty_url, queue_url=queue_url, secret_key=old.SECRET_KEY)


@pytest.fixture
def rows(settings):
    return old.make_database(settings.database)


@pytest.fixture
def runtime(settings, rows, clock):
    clock.now = from_micros(old.NOW)
    old.make_queue(settings.queue)
    with closing(open_runtime(migrated(settings), clock)) as runtime:
        yield runtime


@pytest.fixture
def engine(runtime):
    store = runtime.store
    store.jobs, store.events = [], []
    store.enqueue, store.announce = store.jobs.extend, store.events.extend
    return UpgradedEngine(store)


RENAMED = {
    "line": "ordering_group",
    "place": "group_position",
    "prompt": "last_attempt_was_fast",
    "paid_until": "rate_limit_due_at",
}


def run(settings, *statements):
    with engine_for(settings.database).begin() as connection:
        for statement in statements:
            connection.execute(sa.text(statement))


def upgrade(settings, progress):
    with closing(open_database(settings.database)) as database:
        migrate(database, settings, progress)


def test_every_value_is_read_as_it_was_written(engine, rows):
    def compare(model, written, *left_out):
        stored = engine.rows(model)
        assert len(stored) == len(written)
        for row, values in zip(stored, sorted(written, key=lambda row: next(iter(row.values()))), strict=True):
            expected = {name: value for name, value in values.items() if name not in left_out}
            read = {name: getattr(row, RENAMED.get(name, name)) for name in expected}
            assert {k: to_micros(v) if isinstance(v, datetime) else v for k, v in read.items()} == expected

    for row in rows["deliveries"]:
        row["due_at"] = None if row.get("due_at") == old.BEHIND else row.get("due_at")
    rows["attempts"][0]["response_excerpt"] = "Got *** and ***."
    earlier = ("earlier_status", "earlier_attempts", "earlier_cancel_reason", "dismissed_series")
    waiting = [row for row in rows["deliveries"] if row["status"] in ("pending", "sending", "retrying")]
    compare(models.QueuedDelivery, waiting, *earlier, "token", "copies", "cancelled_at")
    ended = [row for row in rows["deliveries"] if row not in waiting]
    compare(models.FinishedDelivery, ended, *earlier, "due_at", "payload_size")
    compare(models.Attempt, rows["attempts"])
    compare(models.Message, rows["messages"], "payload", "tags")
    compare(models.MessageTag, rows["message_tags"])
    compare(models.EndpointRevision, rows["endpoint_revisions"], "headers")
    converted = ("oauth", "failing_since", "error_code", "status_code", "retry_cursor", "order_cursor")
    compare(models.Endpoint, rows["endpoints"], "event_types", "header_names", *converted)
    compare(models.Redelivery, rows["redeliveries"], "token", "copies", "dispatched_at")

    assert engine.endpoint(old.ENDPOINTS["shaped"]).oauth == old.OAUTH
    queued = engine.get(models.QueuedDelivery, old.id_of("waiting.queued"))
    assert (queued.dispatch_token, queued.requeue_count, queued.claim_id) == ("queued", 2, None)
    with engine.store.read() as tx:
        contents = sa.select(models.Message.payload, models.Message.tags).order_by(models.Message.id)
        assert tx.execute(contents).all() == [(row["payload"], ["Größe"]) for row in rows["messages"]]
        found = deliveries_of(tx, [row["id"] for row in rows["messages"]], "id", "message_id")
        assert sorted(found) == [(row["id"], row["message_id"]) for row in rows["deliveries"]]


def test_usage_is_counted_from_the_history_even_where_a_payload_was_pruned(engine, rows):
    with engine.store.read() as tx:
        usage = {row.tenant: row[1:] for row in list_usage(tx, None).items}
    day, size = from_micros(old.THEN).date(), len(old.PAYLOAD)
    attempts = Counter(row["tenant"] for row in rows["attempts"])
    assert usage.keys() == old.ENDPOINTS.keys()
    assert usage["missed"] == (day, 12, 12 * size, attempts["missed"])  # It also has a test.
    assert usage["replay"] == (day, 2, 2 * size, 0)  # Its messages have no delivery.
    assert sum(row[-1] for row in usage.values()) == attempts.total() > 0


def test_misses_alerts_and_outages_are_told_apart(engine):
    missed = engine.cases(models.FinishedDelivery, models.FinishedDelivery.needs_resend)
    assert missed == {
        *("missed.failed", "missed.disabled", "missed.failed_again", "missed.taken_back"),
        *("shaped.echoed", "redelivery.ahead", "recovery.ahead"),
    }
    alerts = engine.rows(models.Message, models.Message.tenant == "_system")
    assert [alert.about_tenant for alert in alerts] == ["missed", "erasure", None]

    [announced] = engine.rows(models.Endpoint, models.Endpoint.outage_since.is_not(None))
    assert (announced.tenant, announced.outage_since) == ("breaker", announced.failing_since)

    endpoints = (engine.endpoint(old.ENDPOINTS[tenant]) for tenant in ("missed", "waiting", "breaker"))
    assert [(endpoint.failing_since, endpoint.error_code) for endpoint in endpoints] == [
        (None, None),  # only a test had failed
        (from_micros(old.time_of("waiting.later")), "http_status"),  # a test had failed first
        (from_micros(old.time_of("breaker.retry")), "http_status"),
    ]


def test_cancelling_a_run_puts_back_the_series_before(engine):
    cancelled = ("endpoint_disabled", from_micros(old.THEN + old.MINUTE))
    for case in ("run_after_disabling", "taken_back"):
        cancels = cancels_of(engine.delivery(old.id_of(f"missed.{case}")))
        assert {series: (cancel.reason, cancel.at) for series, cancel in cancels.items()} == {1: cancelled}

    assert engine.do(bulk_redelivery.cancel, old.RUNS["missed"]).taken_back == 4

    restored = engine.rows(models.FinishedDelivery, models.FinishedDelivery.event_type.startswith("missed.run"))
    assert [(row.status, row.attempts, row.needs_resend, row.cancel_reason, row.cancelled_at) for row in restored] == [
        ("failed", 1, True, None, None),
        ("cancelled", 0, True, *cancelled),
        ("failed", 1, False, None, None),
    ]
    assert {(row.series, row.priority, row.redelivered_at) for row in restored} == {(1, 1, None)}
    assert not engine.cases(models.QueuedDelivery, models.QueuedDelivery.tenant == "missed")


@pytest.mark.parametrize("queue_is_kept", [True, False], ids=["by its queued jobs", "by the sweep"])
def test_work_of_every_kind_goes_on_to_its_end(runtime, engine, queue_is_kept, caplog):
    if queue_is_kept:
        huey, runtime.queue.on_tokens = runtime.queue.huey, engine.workers[0].accept
        for task in huey.read_schedule():
            huey.enqueue(task)
        while huey.pending_count():
            huey.execute(huey.dequeue())
    else:
        engine.clock.advance(minutes=10)
        engine.sweep()
    engine.run()

    assert not engine.rows(models.ChunkedJob)
    assert {"queued", "delayed"} <= set(engine.sent_to("waiting"))
    assert sorted(engine.sent_to("redelivery")) == ["ahead", "queued"]
    assert engine.sent_to("replay") == engine.sent_to("recovery") == ["ahead"]
    assert {run.tenant: (run.status, run.arrived, run.taken_back) for run in engine.rows(models.Redelivery)} == {
        "shaped": ("stopped", 0, 1),
        "missed": ("finished", 0, 0),
        "redelivery": ("finished", 2, 0),
        "replay": ("finished", 1, 0),
        "recovery": ("finished", 1, 0),
    }
    assert engine.get(models.Recovery, old.RECOVERY).status == "finished"
    assert sorted(engine.sent_to("hurrying")) == ["one", "two"]
    assert engine.sent_to("lining") == ["first", "second", "third"]
    assert engine.state(old.id_of("cancelling.pending")) == ("cancelled", 0, "endpoint_disabled")
    assert engine.state(old.id_of("cancelling.retrying")) == ("cancelled", 1, "endpoint_disabled")
    for model in (models.Erasure, models.Endpoint, models.Message, models.MessageTag, models.Delivery, models.Attempt):
        assert not engine.rows(model, model.tenant == "erasure")
    assert not engine.rows(models.Payload, models.Payload.message_id == old.id_of("erasure.waiting", "msg"))
    assert engine.cases(models.Message, models.Message.about_tenant.is_not(None)) == {"_system.about_missed"}
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


def test_retries_lines_the_breaker_and_lost_claims_keep_their_times(engine):
    with engine.store.write() as tx:
        tx.execute(sa.delete(models.ChunkedJob))  # which the test above follows

    engine.run_for(minutes=29)
    assert sorted(engine.sent_to("waiting")) == ["abandoned", "delayed", "queued"]
    assert [attempt.error_code for attempt in engine.attempts(old.id_of("waiting.abandoned"))] == ["worker_lost", None]
    assert engine.state(old.id_of("waiting.erased")) == ("cancelled", 1, "manual")
    assert engine.sent_to("breaker") == engine.sent_to("ordered") == []

    engine.run_for(minutes=30)
    assert sorted(engine.sent_to("breaker")) == ["held", "retry"]
    assert engine.endpoint(old.ENDPOINTS["breaker"]).breaker_opened_at is None
    assert engine.sent_to("ordered") == []

    engine.run_for(reply(204), minutes=3)
    assert engine.sent_to("ordered") == ["first", "second", "third"]
    assert engine.state(old.id_of("waiting.later")) == ("succeeded", 2)


def everything_in(settings):
    with engine_for(settings.database).connect() as connection:
        tables = sa.inspect(connection).get_table_names()
        return {table: connection.exec_driver_sql(f"SELECT * FROM {table} ORDER BY 1").all() for table in tables}


def test_a_wrong_key_or_a_failure_at_any_stage_changes_nothing(settings, rows):
    before = everything_in(settings)
    with pytest.raises(Misconfigured, match="secret_key is not the one"):
        migrated(settings_with(database_url=settings.database))
    assert everything_in(settings) == before

    for stage in ("encrypting payloads", "building indexes"):

        def interrupt(done, total, doing, stage=stage):
            if doing == stage:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            upgrade(settings, interrupt)
        assert everything_in(settings) == before

    assert len(everything_in(migrated(settings))["messages"]) == len(rows["messages"])


def test_no_plain_text_is_left_in_the_databases_files(request, backend, settings, rows):
    def markers():
        folder = settings.data_dir
        if backend == "postgresql":
            server, name = request.getfixturevalue("postgres"), database_name(settings.database)
            server.query("CHECKPOINT")
            [(number,)] = server.query(f"SELECT oid FROM pg_database WHERE datname = '{name}'")
            folder = Path(server.directory, "data", "base", str(number))
        files = (file.read_bytes() for file in folder.iterdir() if file.is_file())
        return {marker for content in files for marker in re.findall(b"|".join(old.MARKERS), content)}

    # PostgreSQL's statistics hold samples of the values, and a deleted row stays in its page on both databases.
    run(settings, "ANALYZE", "DELETE FROM attempts WHERE tenant = 'hurrying'")
    assert markers() == set(old.MARKERS)
    migrated(settings)
    assert markers() == set()


def test_progress_is_reported_up_to_the_last_row(settings, rows):
    steps = []
    upgrade(settings, lambda *step: steps.append(step))
    messages, deliveries, attempts = (len(rows[table]) for table in ("messages", "deliveries", "attempts"))
    total = messages + deliveries + attempts
    assert steps == [
        (messages, total, "encrypting payloads"),
        (messages + deliveries, total, "moving deliveries"),
        (total, total, "encrypting replies"),
        (total, total, "building indexes"),
    ]


def test_the_command_shows_progress_and_needs_less_memory_than_the_payloads_take(install, backend):
    """The whole process is measured, since SQLite's own memory counts too."""
    installation = install(backend, secret_key=old.SECRET_KEY)
    settings = settings_with(**installation.settings)
    settings.data_dir.mkdir()
    old.make_database(settings.database)
    megabyte = "zeroblob(1000000)" if backend == "sqlite" else "CAST(repeat('0', 1000000) AS bytea)"
    run(
        settings,
        "WITH RECURSIVE n(i) AS (SELECT 1000 UNION ALL SELECT i + 1 FROM n WHERE i < 1199) "
        "INSERT INTO messages (id, tenant, event_type, created_at, payload_pruned, payload) "
        f"SELECT 'msg_{0:028}' || i, 'shaped', 'large', 0, false, {megabyte} FROM n",
    )

    command, peak = installation.spawn("webhooks-admin", "migrate"), 0
    while command.alive:
        with suppress(psutil.NoSuchProcess):
            peak = max([peak, *(process.memory_info().rss for process in command.family())])
        time.sleep(0.02)

    assert command.wait() == 0
    assert re.match(r"\d+ of \d+: encrypting payloads\n", command.log)
    with engine_for(settings.database).connect() as connection:
        assert connection.exec_driver_sql("SELECT sum(size) FROM payloads").scalar_one() > 200e6 > peak > 0
