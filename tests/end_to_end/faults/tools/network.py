"""The faults between an installation and its servers. They need a rig with relays, and sit out real deadlines."""

import shutil
import signal
from collections.abc import Callable

import redis

from tests.end_to_end.faults.tools.rig import Rig
from tests.end_to_end.faults.tools.traffic import PATIENCE
from tests.support.fixtures import or_skip
from tests.support.network.proxies import Microsocks
from tests.support.servers import Postgres, Redis
from tests.support.waiting import wait_for


def network_faults_for(rig: Rig) -> dict[str, Callable[[Rig], None]]:
    faults = {"proxy dead": kill_proxy}
    if rig.postgres:
        faults["database silent"] = silence_database
        faults["queue silent"] = silence_queue
        faults["PostgreSQL failed over"] = fail_over_postgres
    if rig.redis:
        faults["Redis failed over"] = fail_over_redis
    return faults


def logged_again(rig: Rig, text: str) -> Callable[[], None]:
    """Call the result to wait until the worker has logged `text` once more than so far."""
    times = rig.worker.log.count(text)
    return lambda: rig.worker.wait_until(lambda: rig.worker.log.count(text) > times, f"{text!r} again", PATIENCE)


def wait_until_connected(rig: Rig) -> None:
    """A worker that has only just been started has no connection to lose."""
    logged_again(rig, "status=succeeded")()
    rig.wait_for_answers(202, 4)


def silence_database(rig: Rig) -> None:
    wait_until_connected(rig)
    replaced = logged_again(rig, "so the connection is replaced")
    rig.relays["database_url"].silence_open_connections()
    replaced()
    rig.wait_for_answers(202, 10)


def silence_queue(rig: Rig) -> None:
    with_the_queue_lost(rig, rig.relays["queue_url"].silence_open_connections)


def fail_over_redis(rig: Rig) -> None:
    """The old primary stays up as a replica, and keeps its connections."""
    old, new = rig.redis, rig.servers.enter_context(Redis())

    def promote() -> None:
        new.command("REPLICAOF", "NO", "ONE")
        rig.redis, rig.relays["queue_url"].target_port = new, new.port
        old.command("REPLICAOF", "127.0.0.1", new.port)

    old.command("CONFIG", "SET", "repl-diskless-sync-delay", 0)
    new.command("REPLICAOF", "127.0.0.1", old.port)
    with redis.Redis.from_url(new.url()) as replica:
        wait_for(lambda: replica.info("replication")["master_link_status"] == "up", "the replica to catch up")
    with_the_queue_lost(rig, promote)
    old.crash()


def with_the_queue_lost(rig: Rig, lose: Callable[[], None]) -> None:
    wait_until_connected(rig)
    refusals, back = rig.producers.answers[503], logged_again(rig, "The queue is back.")
    lose()
    back()
    rig.wait_for_answers(202, 10)
    assert rig.producers.answers[503] == refusals, "Publishing answers 202 while the queue is away."


class Standby(Postgres):
    """A copy of a running server, which follows it until it is promoted."""

    def __init__(self, primary: Postgres) -> None:
        super().__init__()
        copying = self._launch("pg_basebackup", f"--dbname={primary.url()}", "--checkpoint=fast", "--no-sync", "-R")
        assert copying.wait(timeout=300) == 0, copying.log


def fail_over_postgres(rig: Rig) -> None:
    """The primary ends without a checkpoint, and its synchronous standby takes its place."""
    old = rig.postgres
    new = rig.servers.enter_context(Standby(old))
    old.query("ALTER SYSTEM SET synchronous_standby_names = '*'")
    old.query("SELECT pg_reload_conf()")
    wait_for(lambda: old.query("SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"), "the standby", PATIENCE)
    rig.wait_for_answers(202, 10)  # These waited for the standby, which so has all that came before them.

    old.process.stop(signal.SIGQUIT)
    # Clients reach the standby before it takes writes, as they do when a name is moved first.
    for setting in ("database_url", *(() if rig.redis else ("queue_url",))):
        rig.relays[setting].target_port = new.port
    rig.wait_for_answers(503, 3)
    rig.move_on()
    assert new.query("SELECT pg_promote()") == [(True,)]
    rig.postgres = new
    rig.wait_for_answers(202, 4)
    shutil.rmtree(old.directory / "data")


def kill_proxy(rig: Rig) -> None:
    """For this fault alone, the worker sends through an egress proxy."""
    with or_skip(Microsocks) as proxy:
        assert rig.worker.stop() == 0
        rig.worker = rig.installation.start_worker(env={"WEBHOOKS_PROXY_URL": proxy.url()})
        rig.worker.wait_for_log("status=succeeded")
        proxy.crash()
        rig.worker.wait_for_log("error_code=proxy")
        rig.wait_for_answers(202, 10)
        rig.move_on()
        succeeded = logged_again(rig, "status=succeeded")
        proxy.start()
        succeeded()
        assert rig.worker.stop() == 0
    rig.worker = rig.installation.start_worker()
