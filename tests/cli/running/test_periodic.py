from tests.support.engine import Engine


def test_retry_queues_a_copy_of_a_job_that_was_lost(cli, store, make_runtime):
    engine = Engine(store)
    engine.clock.advance(minutes=-10)
    engine.add_endpoint()
    engine.publish()
    assert "requeued 1 late job," in cli("retry").stdout
    assert make_runtime().queue.depth() == 1


def test_retry_is_refused_while_the_queue_is_down(cli, dead_port):
    assert "The queue cannot be used" in cli("retry", status=1, queue_url=f"redis://127.0.0.1:{dead_port}").stderr


def test_prune_says_what_it_removed(cli, store):
    engine = Engine(store)
    engine.clock.advance(days=-100)
    engine.add_endpoint()
    engine.fail_many(1)
    engine.clock.advance(days=60)
    engine.fail_many(2)
    assert cli("prune").stdout.startswith("Removed 2 payloads, 1 whole message and")
    assert cli("prune").stdout == "Removed 0 payloads, 0 whole messages and 0 other rows.\n"
