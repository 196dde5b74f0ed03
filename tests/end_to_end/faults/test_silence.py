"""Servers that stop answering without closing a connection. No sweep runs, so it cannot be what rescues a message."""

import signal

import httpx
import pytest

from tests.support.fixtures import or_skip
from tests.support.network.relay import Relay
from tests.support.servers import Redis
from tests.support.waiting import wait_for


def start(installation, receiver, *flags):
    """Returns the worker, once it has delivered a first message."""
    installation.start(workers=0)
    worker = installation.start_worker("--no-periodic", *flags)
    installation.api.create_endpoint(receiver.url())
    deliver_one(installation)
    return worker


def deliver_one(installation):
    installation.api.wait_for_status(installation.api.publish()["deliveries"][0]["id"], "succeeded")


@pytest.mark.parametrize("kind", ["thread", pytest.param("process", marks=pytest.mark.chaos)])
def test_a_worker_sends_and_stops_while_redis_hangs(install, receiver, kind):
    with or_skip(Redis) as redis:
        installation = install(queue_url=redis.url())
        worker = start(installation, receiver, "-k", kind)
        redis.process.send_signal(signal.SIGSTOP)
        deliver_one(installation)
        assert httpx.get(f"{installation.url}/readyz", trust_env=False, timeout=60).is_success
        assert worker.stop() == 0
        assert "The queue cannot be used" in worker.log
        assert "Traceback" not in worker.log


@pytest.mark.chaos  # It may have to sit out the real deadlines.
def test_sending_and_stopping_go_on_when_the_connections_to_postgresql_fall_silent(install, postgres, receiver):
    with Relay(postgres.port) as relay:
        url = relay.in_front_of(postgres.new_database())
        installation = install(database_url=url, queue_url=url)
        worker = start(installation, receiver)
        relay.silence_open_connections()
        wait_for(lambda: installation.api.get("/tenants").is_success, "an answer")
        installation.api.publish()
        receiver.wait_for(2)
        relay.silence_open_connections()
        assert worker.stop() == 0
        assert "the connection is replaced" in worker.log
        assert "Traceback" not in worker.log + installation.web.log
