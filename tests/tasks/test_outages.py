"""Queues that fail without closing their connections."""

import signal
import sqlite3
from contextlib import closing

import pytest
import redis

from tests.support.fixtures import or_skip
from tests.support.network.relay import Relay
from tests.support.processes import free_port
from tests.support.servers import Redis
from tests.support.waiting import wait_for
from webhooks_admin.db.jobs import Deliver
from webhooks_admin.errors import Unavailable

pytestmark = pytest.mark.parametrize("backend", ["sqlite"])


@pytest.fixture
def own_redis():
    with or_skip(Redis) as server:
        yield server


@pytest.mark.parametrize("server", ["redis_server", "postgres"])
def test_a_silent_connection_is_logged_and_replaced_and_the_job_follows(make_runtime, request, server, caplog):
    server = request.getfixturevalue(server)
    with Relay(server.port) as relay:
        queue = make_runtime(queue_url=relay.in_front_of(server.new_database())).queue
        assert queue.depth() == 0
        relay.silence_open_connections()
        queue.enqueue([Deliver(("a",))])
        wait_for(lambda: not queue.is_down, "the end of the outage")
        assert queue.huey.dequeue().args == ("a",)
    assert caplog.text.count("The queue cannot be used") == 1


def test_a_silent_listening_connection_to_postgresql_is_not_taken_for_an_idle_one(make_runtime, postgres):
    with Relay(postgres.port) as relay:
        storage = make_runtime(queue_url=relay.in_front_of(postgres.new_database())).queue.huey.storage
        storage.read_timeout = 0.01
        assert storage.dequeue() is None
        storage._listen_conn().deadline = 0.2
        relay.silence_open_connections()
        storage.conn.close()
        with pytest.raises(Exception, match="no answer"):
            storage.dequeue()
        assert storage.dequeue() is None


def test_a_hung_redis_is_not_taken_for_an_empty_queue(make_runtime, own_redis):
    queue = make_runtime(queue_url=own_redis.url()).queue
    assert queue.depth() == 0
    own_redis.process.send_signal(signal.SIGSTOP)
    with pytest.raises(redis.TimeoutError):
        queue.huey.dequeue()


def test_jobs_go_to_the_new_primary_when_the_old_one_stays_up_as_a_replica(make_runtime, own_redis, redis_server):
    url = redis_server.new_database()
    with Relay(redis_server.port) as relay:
        relayed, relay.target_port = relay.in_front_of(url), own_redis.port
        queue = make_runtime(queue_url=relayed).queue
        assert queue.depth() == 0
        own_redis.command("REPLICAOF", "127.0.0.1", redis_server.port)
        relay.target_port = redis_server.port
        queue.enqueue([Deliver(("a",))])
        wait_for(make_runtime(queue_url=url).queue.depth, "the job")


@pytest.mark.parametrize(("trouble", "cause"), [("replica", "read only"), ("full", "maxmemory")])
def test_a_redis_that_can_only_be_read_is_not_called_usable(make_runtime, own_redis, trouble, cause):
    commands = {"replica": ("REPLICAOF", "127.0.0.1", free_port()), "full": ("CONFIG", "SET", "maxmemory", 1)}
    own_redis.command(*commands[trouble])
    with pytest.raises(Unavailable, match=cause):
        make_runtime(queue_url=own_redis.url()).queue.depth()


def test_a_locked_queue_file_is_not_called_usable(make_runtime, tmp_path):
    queue = make_runtime().queue
    assert queue.depth() == 0
    with closing(sqlite3.connect(tmp_path / "queue.db", isolation_level=None)) as other_program:
        other_program.execute("BEGIN IMMEDIATE")
        with pytest.raises(Unavailable, match="locked"):
            queue.depth()
