import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import insert

from webhooks_admin.db.connections.write_lock import WriteLock
from webhooks_admin.db.models import Tenant


@pytest.fixture(params=["another thread", "another process"])
def locks(request, tmp_path):
    """A holder's and a waiter's. Two objects share only the lock's file, as two processes do."""
    (tmp_path / "a.db").touch()
    waiter = WriteLock(tmp_path / "a.db", timeout=0.2)
    return waiter if request.param == "another thread" else WriteLock(tmp_path / "a.db", timeout=0.2), waiter


def test_a_writer_that_is_stuck_is_not_waited_for(locks):
    holder, waiter = locks
    with holder.acquire(), pytest.raises(TimeoutError, match="locked"):
        waiter.acquire()
    waiter.acquire().close()


def test_a_writer_that_is_at_work_is_waited_for_past_the_timeout(locks, tmp_path):
    holder, waiter = locks
    (tmp_path / "a.db-wal").touch()
    os.utime(tmp_path / "a.db-wal", (time.time() + 600,) * 2)  # written just now, however slow this machine is
    with ThreadPoolExecutor() as pool:
        with holder.acquire():
            waiting = pool.submit(waiter.acquire)
            time.sleep(0.5)
            assert not waiting.done()
        waiting.result().close()


@pytest.mark.parametrize("backend", ["sqlite"])
def test_the_lock_is_held_until_the_commit_and_its_checkpoint_are_over(store, monkeypatch):
    dialect, other = store.database._writer.dialect, WriteLock(store.database.file, timeout=0)
    commit, checked = dialect.do_commit, []

    def commit_and_try_the_lock(connection):
        commit(connection)
        with pytest.raises(TimeoutError):
            other.acquire()
        checked.append(True)

    monkeypatch.setattr(dialect, "do_commit", commit_and_try_the_lock)
    with store.write() as tx:
        tx.execute(insert(Tenant).values(id="a", created_at=tx.now))
    assert checked


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_forked_child_waits_for_its_parent(tmp_path):
    lock = WriteLock(tmp_path / "a.db", timeout=0)
    lock.acquire().close()
    taken, told = os.pipe()
    if not (child := os.fork()):
        try:
            os.read(taken, 1)
            lock.acquire()
        except TimeoutError:
            os._exit(0)
        finally:
            os._exit(1)
    with lock.acquire():
        os.write(told, b".")
        assert os.waitpid(child, 0)[1] == 0
    os.close(taken)
    os.close(told)
