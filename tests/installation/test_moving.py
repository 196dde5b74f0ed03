import random
import sqlite3
import tracemalloc
from contextlib import closing

import pytest
from sqlalchemy import func, insert, select, text

from tests.support.releases import first_release
from tests.support.releases.every_table import change, fill_every_table, open_source
from webhooks_admin.db.jobs import Kind
from webhooks_admin.db.models import Base, Installation, Payload
from webhooks_admin.db.store import SYSTEM
from webhooks_admin.endpoints import creating
from webhooks_admin.engine.sweep import sweep
from webhooks_admin.errors import Misconfigured, Refused
from webhooks_admin.installation import web_processes, workers
from webhooks_admin.installation.moving import TABLES, move

pytestmark = pytest.mark.parametrize("backend", ["postgresql"])


@pytest.fixture
def file(tmp_path):
    """A filled SQLite installation, whose generated key is not the target's."""
    return fill_every_table(tmp_path)


@pytest.fixture
def target(make_store):
    return make_store(clock=None)


def contents(store):
    with store.read() as tx:
        found = {
            table.name: [row._asdict() for row in tx.execute(select(table).order_by(*table.primary_key))]
            for table in TABLES
        }
        for row in found["endpoints"]:
            row["sealed"] = tx.vault.unseal(row["id"], row["sealed"])
        # The jobs of the old queue are replaced.
        for row in found["queue"]:
            del row["dispatch_token"]
        for row in found["chunked_jobs"]:
            del row["requeue_count"], row["dispatched_at"]
        found["audit_entries"] = [row for row in found["audit_entries"] if row["action"] != "installation.moved"]
        return found | tx.execute(select(Installation.console_url, Installation.common_cause_seen_at)).one()._asdict()


def assert_nothing_moved(file, target):
    assert not any(contents(target).values())
    with open_source(file) as source:
        assert all(contents(source).values())


def test_every_row_arrives_and_the_secrets_open_with_the_targets_key(file, target):
    with open_source(file) as source:
        before = contents(source)
    steps = []

    moved = move(target, file, SYSTEM, lambda *step: steps.append(step))

    assert all(before.values())
    assert set(Base.metadata.tables) - set(before) == {"installation", "web_processes", "workers"}
    assert contents(target) == before
    assert moved.rows == {table.name: len(before[table.name]) for table in TABLES}
    assert steps[-1] == (2 * sum(moved.rows.values()),) * 2


def test_the_installations_settings_come_along_but_not_its_queue(file, target):
    with open_source(file) as source:
        assert source.shared_settings().awaits_web_process
        given = {"history_retention": "400d", "queue_url": "sqlite:////elsewhere/queue.db"}
        with source.write() as tx:
            web_processes.sign_on(tx, web_processes.Identity("web", "web.test", 1, tx.now, given, ""))

    move(target, file, SYSTEM)

    in_force = target.settings_in_force()
    assert (in_force.history_retention.days, in_force.queue_url) == (400, None)


def test_the_old_file_is_out_of_use_but_whole(file, target):
    moved = move(target, file, SYSTEM)
    assert sorted(path.name for path in file.parent.glob("webhooks.db*")) == ["webhooks.db.moved"]
    with pytest.raises(Refused, match="left from an earlier move"):
        move(target, file, SYSTEM)
    with open_source(moved.old_file.rename(file)) as source:
        assert contents(source) == contents(target)


def test_a_process_that_waited_for_the_file_cannot_write_to_it_afterwards(file, target):
    with closing(sqlite3.connect(file)) as latecomer:
        move(target, file, SYSTEM)
        for statement in ("PRAGMA journal_mode=WAL", "DELETE FROM audit_entries"):
            with pytest.raises(sqlite3.OperationalError, match="readonly"):
                latecomer.execute(statement)


def test_the_backlog_needs_no_job_of_the_old_queue(file, make_store):
    change(file, "DELETE FROM queue WHERE status = 'sending'")
    target = make_store(clock=None, requeue_after="1d")
    move(target, file, SYSTEM)
    sweep(target)
    *continued, wake_up = target.jobs
    assert sorted(job.kind for job in continued) == [Kind.ERASE, Kind.RECOVER, Kind.REDELIVER, Kind.RETRACT]
    assert wake_up.tokens


def test_a_source_whose_key_is_the_setting_moves_too(file, make_store, target):
    with target.write() as tx:
        tx.session.get(Installation, 1).wrapped_key = tx.vault.wrapped(first_release.SECRET_KEY)
    (file.parent / "secret_key").write_text("a key file that is left from long ago")
    assert move(make_store(secret_key=first_release.SECRET_KEY), file, SYSTEM).rows["endpoints"] == 4


def test_a_source_that_no_key_opens_is_refused(file, target):
    (file.parent / "secret_key").unlink()
    with pytest.raises(Misconfigured, match="secret_key is not the one"):
        move(target, file, SYSTEM)
    assert_nothing_moved(file, target)


def test_a_missing_source_is_named(target, tmp_path):
    with pytest.raises(Refused, match=r"no SQLite database .*nowhere\.db"):
        move(target, tmp_path / "nowhere.db", SYSTEM)


def test_a_filled_target_is_refused_and_kept(file, target):
    with target.write() as tx:
        creating.create_endpoint(tx, "other", url="http://127.0.0.1:9/")
    before = contents(target)
    with pytest.raises(Refused, match="move into an empty one"):
        move(target, file, SYSTEM)
    assert contents(target) == before
    assert file.exists()


def test_a_source_that_is_open_elsewhere_is_refused(file, target):
    with open_source(file), pytest.raises(Refused, match="is in use; stop the web process and every worker"):
        move(target, file, SYSTEM)
    assert_nothing_moved(file, target)


def test_a_target_with_a_live_worker_is_refused(file, target):
    with target.write() as tx:
        workers.beat(tx, "wrk_1", 0)
    with pytest.raises(Refused, match="stop it first"):
        move(target, file, SYSTEM)
    assert_nothing_moved(file, target)


def test_nothing_can_write_to_the_source_meanwhile_and_an_interruption_moves_nothing(file, target):
    def interrupt(done, total):
        with closing(sqlite3.connect(file, timeout=0)) as other, pytest.raises(sqlite3.OperationalError, match="lock"):
            other.execute("DELETE FROM tenants")
        if done == total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        move(target, file, SYSTEM, interrupt)
    assert_nothing_moved(file, target)
    assert move(target, file, SYSTEM).rows["deliveries"]


@pytest.mark.parametrize(
    "damage", ["NEW.duration_ms := NEW.duration_ms + 1; RETURN NEW", "RETURN NULL"], ids=["changed", "dropped"]
)
def test_a_row_that_does_not_arrive_as_it_was_undoes_the_move(file, target, damage):
    with target.write() as tx:
        tx.execute(text(f"CREATE FUNCTION damage() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {damage}; END'"))
        rule = "WHEN (NEW.event_type = 'case.pruned') EXECUTE FUNCTION damage()"
        tx.execute(text(f"CREATE TRIGGER damage BEFORE INSERT ON attempts FOR EACH ROW {rule}"))
    with pytest.raises(Refused, match="copy of attempts differs at 'att_"):
        move(target, file, SYSTEM)
    assert_nothing_moved(file, target)


@pytest.mark.parametrize("value", ["address = 'hunter2' || char(0)", "status_code = 1 << 40"])
def test_a_value_that_postgresql_cannot_hold_names_its_table(file, target, value):
    change(file, f"UPDATE attempts SET {value}")
    with pytest.raises(Refused, match="PostgreSQL did not take attempts") as raised:
        move(target, file, SYSTEM)
    assert "hunter2" not in str(raised.value)
    assert_nothing_moved(file, target)


def test_a_value_that_cannot_be_decrypted_names_its_row(file, target):
    change(file, "UPDATE payloads SET content = zeroblob(40)")
    with pytest.raises(Refused, match=r"payloads is damaged at 'msg_"):
        move(target, file, SYSTEM)
    assert not any(contents(target).values())


def test_memory_does_not_grow_with_the_installation(file, target):
    noise = random.Random(1).randbytes(200_000)  # which compression does not shrink
    with open_source(file) as source, source.write() as tx:
        large = [{"message_id": f"msg_{n:032x}", "size": len(noise), "content": noise} for n in range(200)]
        tx.execute(insert(Payload), large)
    tracemalloc.start()
    try:
        move(target, file, SYSTEM)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    with target.read() as tx:
        assert tx.execute(select(func.sum(func.length(Payload.content)))).scalar_one() > 40e6 > 5 * peak
