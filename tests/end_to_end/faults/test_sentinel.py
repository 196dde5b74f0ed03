from tests.end_to_end.faults.tools.audit import audit, is_settled
from tests.end_to_end.faults.tools.rig import ENDPOINTS_PER_MESSAGE, SETTINGS
from tests.end_to_end.faults.tools.traffic import PATIENCE, Endpoints, Producers
from tests.support.fixtures import or_skip
from tests.support.network.sentinel import WatchedRedis
from tests.support.waiting import wait_for


def test_nothing_is_lost_or_refused_when_the_primary_and_a_sentinel_die_under_load(install, receiver):
    with or_skip(lambda: WatchedRedis(sentinels=3, replica=True)) as watched:
        primary, replica = watched.servers
        installation = install("postgresql", queue_url=watched.url(), **SETTINGS | {"total_timeout": 60})
        worker = installation.migrate().start_worker("--no-periodic", "-k", "process", "-w", 2, wait=False)
        web = installation.start_web("--workers", 1)
        endpoints = Endpoints(installation.api, receiver, ENDPOINTS_PER_MESSAGE)
        watched.wait_until_ready_to_fail_over()

        def calls(node, command):
            return node.client.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)

        def carries_jobs(node):
            # Workers would also find every delivery by polling, so arrivals alone do not show that the queue works.
            pushed, popped = calls(node, "lpush"), calls(node, "brpop")
            wait_for(
                lambda: calls(node, "lpush") > pushed + 10 and calls(node, "brpop") > popped + 10, "jobs", PATIENCE
            )

        with Producers(installation.api, endpoints.for_new_event_type(), batch=20) as producers:
            carries_jobs(primary)
            watched.sentinels[0].crash()  # This is the one that every process asks first.
            primary.crash()
            before = len(producers.accepted)

            wait_for(lambda: replica.client.info()["role"] == "master", "the Sentinels to fail over", PATIENCE)
            assert len(producers.accepted) > before
            for process in (web, worker):
                process.wait_for_log("The queue is back.")
            carries_jobs(replica)

        wait_for(lambda: is_settled(installation.api), "every delivery to end", PATIENCE, every=0.5)
        findings = audit(installation.api, producers, endpoints)

    print(findings)
    assert set(producers.answers) == {202}
    assert set(endpoints.taken.values()) == {1}
    assert "hunter2" not in web.log + worker.log
