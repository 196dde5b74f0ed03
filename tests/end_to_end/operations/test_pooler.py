import pytest

from tests.support.fixtures import or_skip
from tests.support.network.pgbouncer import PgBouncer
from tests.support.network.receiver import respond


@pytest.mark.parametrize(
    ("mode", "sessions"), [("transaction", 3), pytest.param("session", 50, marks=pytest.mark.chaos)]
)
def test_everything_works_through_pgbouncer_the_queue_too(install, postgres, receiver, mode, sessions):
    with or_skip(lambda: PgBouncer(postgres, mode, sessions)) as pooler:
        url = pooler.in_front_of(postgres.new_database())
        installation = install(database_url=url, queue_url=url, retry_schedule=1, breaker_after=10)
        installation.cli("migrate")
        worker = installation.start_worker("--no-periodic", wait=False)  # With no sweep, only jobs make it send.
        installation.start_web()
        installation.api.create_endpoint(receiver.script("/hook", respond(500), respond(200)))

        for _ in range(12):  # A statement would be prepared after five.
            installation.api.wait_for_status(installation.api.publish()["deliveries"][0]["id"], "succeeded")

        assert (len(receiver.requests), worker.stop()) == (13, 0)
        for process in (worker, installation.web):
            assert " ERROR " not in process.log
            assert process.log.count("WARNING breaker_after = 10 is read as 10 seconds") == 1
