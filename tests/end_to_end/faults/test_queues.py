from tests.support.fixtures import or_skip
from tests.support.network.receiver import respond
from tests.support.servers import Postgres, Redis


def test_postgresql_as_the_queue_carries_jobs_and_delayed_jobs_before_and_after_a_crash(install, receiver):
    with or_skip(lambda: Postgres(durable=False)) as postgres:
        url = postgres.new_database()
        installation = install(database_url=url, queue_url=url, retry_schedule=1).start(workers=0)
        installation.start_worker("--no-periodic")  # With no sweep, only jobs make it send.
        api = installation.api
        api.create_endpoint(receiver.url("/hook"))

        def attempts_of_a_message_that_is_refused_once():
            receiver.script("/hook", respond(500), respond(200))
            return api.wait_for_status(api.publish()["deliveries"][0]["id"], "succeeded")["attempts"]

        assert attempts_of_a_message_that_is_refused_once() == 2
        postgres.restart()
        assert attempts_of_a_message_that_is_refused_once() == 2
        assert not (installation.directory / "data" / "queue.db").exists()


def test_what_is_published_while_redis_is_down_goes_out_when_it_is_back_without_a_sweep(install, receiver):
    with or_skip(Redis) as redis:
        installation = install(queue_url=redis.url()).start(workers=0)
        installation.start_worker("--no-periodic")
        installation.api.create_endpoint(receiver.url())
        redis.crash()
        message = installation.api.publish()

        redis.start()

        assert receiver.wait_for(1)[0].headers["webhook-id"] == message["id"]
