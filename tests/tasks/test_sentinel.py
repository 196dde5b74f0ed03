import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from tests.support.fixtures import or_skip
from tests.support.network.sentinel import NAME, WatchedRedis
from tests.support.waiting import wait_for
from webhooks_admin.db.jobs import Deliver
from webhooks_admin.errors import Unavailable

pytestmark = pytest.mark.parametrize("backend", ["sqlite"])


@pytest.fixture
def watched():
    with or_skip(lambda: WatchedRedis(sentinels=2)) as running:
        yield running


def test_jobs_reach_the_urls_database_over_tls_and_only_with_a_trusted_certificate(make_runtime, authority):
    with or_skip(lambda: WatchedRedis(sentinels=1, authority=authority)) as watched:
        queue = make_runtime(queue_url=watched.url(3)).queue
        queue.enqueue([Deliver(("a",))])
        assert wait_for(queue.huey.dequeue).args == ("a",)
        queue.depth()
        assert list(watched.servers[0].client.info("keyspace")) == ["db3"]
        with pytest.raises(Unavailable, match="certificate verify failed"):
            make_runtime(queue_url=watched.url().partition("&ssl_ca_certs")[0]).queue.depth()


def test_a_hung_sentinel_is_passed_over(make_runtime, watched):
    watched.sentinels[0].process.send_signal(signal.SIGSTOP)
    assert make_runtime(queue_url=watched.url()).queue.depth() == 0


def test_threads_that_pass_over_a_sentinel_together_do_not_forget_it(make_runtime, watched, monkeypatch):
    pool = make_runtime(queue_url=watched.url()).queue.huey.storage.pool
    first, second = watched.sentinels
    first.crash()
    together, ask = threading.Barrier(2), redis.Redis.sentinel_masters
    with monkeypatch.context() as patch, ThreadPoolExecutor() as threads:
        patch.setattr(redis.Redis, "sentinel_masters", lambda client: (ask(client), together.wait(60))[0])
        list(threads.map(lambda _: pool.get_master_address(), range(2)))
    first.start()
    second.crash()
    assert pool.get_master_address() == ("127.0.0.1", watched.servers[0].port)


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        (f"/{NAME}/", "/other/", "no primary named other"),
        ("sentinel_password=", "sentinel_password=x", "invalid username-password pair"),
        ("://:", "://:x", "invalid username-password pair"),
    ],
)
def test_a_wrong_name_or_password_is_explained_without_any_password(make_runtime, watched, right, wrong, cause):
    with pytest.raises(Unavailable, match=cause) as refusal:
        make_runtime(queue_url=watched.url().replace(right, wrong)).queue.depth()
    assert "hunter2" not in str(refusal.value)
