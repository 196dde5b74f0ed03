import pytest

from webhooks_admin.db.connections import deadlines, write_lock
from webhooks_admin.tasks.watchdog import SERVER_PATIENCE, Watchdog


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


def test_a_worker_without_threads_is_not_healthy_yet():
    assert Watchdog().problem() == "The worker has not started yet."


def test_only_a_thread_that_is_silent_for_longer_than_its_patience_is_named(clock):
    watchdog = Watchdog(clock)
    quick, _ = watchdog.watch("quick", 30), watchdog.watch("patient", 120)
    clock.now += 30
    assert watchdog.problem() is None
    clock.now += 1
    assert watchdog.problem().endswith(": quick.")
    quick()
    assert watchdog.problem() is None


def test_replacing_a_thread_is_no_progress(clock):
    watchdog = Watchdog(clock)
    watchdog.watch("thread", 30)
    clock.now += 31
    report = watchdog.watch("thread", 30)
    assert watchdog.problem()
    report()
    assert watchdog.problem() is None


def test_a_stopping_worker_is_healthy_until_it_takes_too_long(clock):
    watchdog = Watchdog(clock)
    watchdog.watch("ends first", 30)
    watchdog.expect_stop(within=200)
    clock.now += 200
    watchdog.expect_stop(within=200)
    assert watchdog.problem() is None
    clock.now += 1
    assert watchdog.problem() == "The worker takes too long to stop."


def test_waiting_for_the_database_times_out_before_a_thread_counts_as_stuck():
    assert write_lock._LONGEST_WAIT + deadlines.LOCK_TIMEOUT + deadlines.STATEMENT_DEADLINE < SERVER_PATIENCE
