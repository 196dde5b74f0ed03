"""The faults. Each returns once it is sure to have struck, and is over."""

import contextlib
import signal
import sqlite3
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import psutil

from tests.end_to_end.faults.tools.planting import spawn_with, wait_until_struck, web_with, worker_with
from tests.end_to_end.faults.tools.rig import CLAIM_LIFETIME, Rig
from tests.end_to_end.faults.tools.saboteur import ATTEMPT_STEPS
from tests.end_to_end.faults.tools.traffic import PATIENCE
from tests.support.processes import Process
from tests.support.servers import database_name
from tests.support.waiting import wait_for


def faults_for(rig: Rig) -> dict[str, Callable[[Rig], None]]:
    """Those that leave claims to expire come first, so that the others fill the wait."""
    faults = {
        **{f"worker frozen: {step}": partial(freeze_worker, step=step) for step in ("claim_committed", "answered")},
        **{f"worker killed: {step}": partial(kill_worker_at, step=step) for step in ATTEMPT_STEPS},
        "every worker killed": kill_every_worker,
        "sweep killed": kill_sweep,
        **{f"web killed: {step}": partial(kill_web_at, step=step) for step in ("publish_written", "publish_committed")},
        "disk full": fill_disk,
    }
    if rig.postgres:
        faults["PostgreSQL crashed"] = crash_postgres
        faults["clocks differ"] = skew_clocks
    if rig.redis or not rig.postgres:
        faults["queue down"] = take_queue_down
    faults["queue wiped"] = wipe_queue
    faults["database locked"] = freeze_worker_in_transaction if rig.postgres else lock_sqlite
    return faults


def kill_worker_at(rig: Rig, step: str) -> None:
    worker = worker_with(f"kill:{step}:{rig.dice.randrange(3)}", rig.installation)
    wait_until_struck(rig.installation, worker)
    rig.move_on()
    assert worker.wait() == -signal.SIGKILL


def kill_every_worker(rig: Rig) -> None:
    time.sleep(rig.dice.random() / 2)
    rig.worker.kill()
    rig.move_on()
    rig.worker = rig.installation.start_worker()


def kill_sweep(rig: Rig) -> None:
    sweep = spawn_with("kill:sweep_written:0", rig.installation, "webhooks-admin", "retry")
    wait_until_struck(rig.installation, sweep)
    assert sweep.wait() == -signal.SIGKILL


def kill_web_at(rig: Rig, step: str) -> None:
    rig.installation.web.kill()
    web = web_with(f"kill:{step}:{rig.dice.randrange(5)}", rig.installation)
    wait_until_struck(rig.installation, web)
    web.kill()
    rig.move_on()
    rig.installation.start_web()


def freeze_worker(rig: Rig, step: str) -> None:
    """It stays frozen while other faults go by. `Rig.thaw` continues it."""
    worker = worker_with(f"freeze:{step}:0", rig.installation)

    def frozen_with_no_lock() -> bool:
        # With a lock on a SQLite file it would stop everything, and nothing could take its claims over.
        wait_until_frozen(worker)
        try:
            for name in () if rig.postgres else ("webhooks.db", "queue.db"):
                with rig.locked(name, patience=1):
                    pass
        except sqlite3.OperationalError:
            worker.send_signal(signal.SIGCONT)
            return False
        return True

    wait_for(frozen_with_no_lock, "a worker to freeze", timeout=PATIENCE)
    rig.frozen[worker] = time.monotonic() + CLAIM_LIFETIME


def freeze_worker_in_transaction(rig: Rig) -> None:
    worker = worker_with("freeze:record_written:0", rig.installation)
    wait_until_frozen(worker)
    stuck = "SELECT 1 FROM pg_stat_activity WHERE state = 'idle in transaction' AND now() - state_change > '1 s'"
    wait_for(lambda: rig.postgres.query(stuck), "the frozen worker's transaction to show", every=0.2)
    wait_for(lambda: not rig.postgres.query(stuck), "PostgreSQL to end the frozen worker's transaction", every=0.2)
    worker.send_signal(signal.SIGCONT)
    worker.wait_for_log("The database is back.")
    assert worker.stop() == 0


def wait_until_frozen(worker: Process) -> None:
    worker.wait_until(lambda: worker.popen.status() == psutil.STATUS_STOPPED, "the worker freezes", timeout=PATIENCE)


def lock_sqlite(rig: Rig) -> None:
    with rig.locked("webhooks.db"):
        rig.wait_for_answers(503)


def crash_postgres(rig: Rig) -> None:
    rig.postgres.crash()
    rig.wait_for_answers(503, 3)
    rig.move_on()
    rig.postgres.start()
    # Once it is back, no request fails for a connection that died with it.
    for _ in range(15):
        rig.installation.api.call("GET", "/tenants/acme/endpoints", limit=1)


def fill_disk(rig: Rig) -> None:
    """No write to any file succeeds, to the log neither. PostgreSQL does not survive that, and is started again."""
    writers = [rig.postgres.process] if rig.postgres else [rig.installation.web, rig.worker]
    known = len(rig.producers.surprises)
    with failing_writes(member for process in writers for member in process.family()):
        rig.wait_for_answers(503, 10)
        rig.move_on()
    if rig.postgres:
        rig.postgres.restart()
        # It takes this limit, unlike a lack of space, for an internal error. Such a call is refused with 500.
        rig.wait_for_answers(202, 4)
        rig.producers.surprises[known:] = [text for text in rig.producers.surprises[known:] if text[:3] != "500"]


@contextlib.contextmanager
def failing_writes(processes: Iterable[psutil.Process]) -> Iterator[None]:
    def limit_files(size: str) -> None:
        for process in limited:
            with contextlib.suppress(psutil.NoSuchProcess):
                # As the process's own user, who needs no privilege for it.
                account = {"user": process.uids().real, "group": process.gids().real}
                subprocess.run(["prlimit", f"--pid={process.pid}", f"--fsize={size}:"], capture_output=True, **account)

    limited = list(processes)
    limit_files("0")
    try:
        yield
    finally:
        limit_files("unlimited")


def take_queue_down(rig: Rig) -> None:
    refusals = rig.producers.answers[503]
    if rig.redis:
        rig.redis.crash()
    with contextlib.nullcontext() if rig.redis else rig.locked("queue.db"):
        rig.wait_for_answers(202, 15)
        rig.move_on()
    if rig.redis:
        rig.redis.start()
    assert rig.producers.answers[503] == refusals, "Publishing answers 202 while the queue is down."


def wipe_queue(rig: Rig) -> None:
    assert rig.worker.stop() == 0
    rig.wait_for_answers(202, 10)
    rig.move_on()
    rig.wait_for_answers(202, 4)
    if rig.redis:
        rig.redis.wipe(rig.installation.settings["queue_url"])
    elif rig.postgres:
        rig.postgres.query("TRUNCATE huey_task, huey_schedule", database_name(rig.installation.settings["queue_url"]))
    else:
        with rig.sqlite_file("queue.db") as queue:
            assert queue.execute("DELETE FROM task").rowcount
            queue.execute("DELETE FROM schedule")
    rig.worker = rig.installation.start_worker()


def skew_clocks(rig: Rig) -> None:
    """A worker an hour ahead and one an hour behind, in other time zones, work beside the one whose clock is right."""
    workers = [
        worker_with("clock:3600", rig.installation, TZ="Asia/Kathmandu"),
        worker_with("clock:-3600", rig.installation, TZ="America/St_Johns"),
    ]
    for worker in workers:
        worker.wait_for_log("status=retrying")
    rig.move_on()
    assert [worker.stop() for worker in workers] == [0, 0]
