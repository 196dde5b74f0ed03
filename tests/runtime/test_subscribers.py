import importlib
import sys
import textwrap
import threading

import pytest

from tests.support.engine import OK, Engine, reply
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.errors import Misconfigured
from webhooks_admin.events import DeliveryFailed, DeliverySucceeded, EndpointDisabled
from webhooks_admin.runtime import subscribers

RECORDING = """
from pyramid.events import subscriber
from webhooks_admin.events import DeliveryFailed, DeliverySucceeded, EndpointDisabled

seen = []
on_event = seen.append

@subscriber(DeliverySucceeded)
@subscriber(DeliveryFailed)
@subscriber(EndpointDisabled)
def record(event):
    on_event(event)

def includeme(config):
    config.scan(__name__)
"""

sqlite_only = pytest.mark.parametrize("backend", ["sqlite"])


@pytest.fixture
def include(make_store, tmp_path, monkeypatch):
    """`include(**sources)` gives an engine with these modules included, and the last of them."""
    names = []

    def connect(**sources):
        for name, source in sources.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        names.extend(sources)
        monkeypatch.syspath_prepend(tmp_path)
        store = make_store(includes=" ".join(sources), max_attempts=2)
        subscribers.connect(store)
        return Engine(store), importlib.import_module(names[-1])

    yield connect
    for name in names:
        sys.modules.pop(name, None)


def test_a_users_module_hears_of_each_attempt_and_of_a_disabling(include):
    engine, module = include(recording=RECORDING)
    endpoint_id = engine.add_endpoint()
    delivery_id = engine.publish()
    engine.run(reply(500))
    delivery = engine.delivery(delivery_id)
    engine.run_for(minutes=2)
    engine.do(lifecycle.disable, endpoint_id)

    endpoint = {"tenant": "acme", "endpoint_id": endpoint_id}
    about = {**endpoint, "message_id": delivery.message_id, "delivery_id": delivery_id, "event_type": "invoice.paid"}
    assert module.seen == [
        DeliveryFailed(
            **about, attempt=1, status_code=500, error_code="http_status", final=False, next_attempt_at=delivery.due_at
        ),
        DeliverySucceeded(**about, attempt=2, status_code=200),
        EndpointDisabled(**endpoint, reason="manual"),
    ]


def test_a_failure_is_final_when_no_attempt_follows_and_a_lost_worker_is_announced_too(include):
    engine, module = include(recording=RECORDING)
    endpoint_id = engine.add_endpoint()
    engine.publish()
    engine.claim()
    engine.kill()
    engine.run_for(reply(500), minutes=3)
    engine.publish()
    in_flight = engine.claim()
    engine.do(lifecycle.delete, endpoint_id)
    engine.finish(in_flight, reply(500))
    assert [(event.error_code, event.attempt, event.final, bool(event.next_attempt_at)) for event in module.seen] == [
        ("worker_lost", 1, False, True),
        ("http_status", 2, True, False),
        ("http_status", 1, True, False),
    ]


def test_an_event_comes_after_the_commit_so_a_subscriber_can_read_and_write(include):
    engine, module = include(recording=RECORDING)
    endpoint_id = engine.add_endpoint()
    engine.publish()
    module.on_event = lambda event: module.seen.append(
        (engine.state(event.delivery_id), engine.do(lifecycle.pause, endpoint_id).paused)
    )
    engine.run(OK)
    assert module.seen == [(("succeeded", 1), True)]


@sqlite_only
@pytest.mark.parametrize("exception", ["ValueError", "SystemExit"])
def test_a_subscribers_exception_is_logged_and_changes_nothing_for_the_others(include, caplog, exception):
    broken = f"""
        def fail(event):
            raise {exception}("out of paper")

        def includeme(config):
            config.add_subscriber(fail, "webhooks_admin.events.DeliverySucceeded")
    """
    engine, module = include(broken=broken, recording=RECORDING)
    engine.add_endpoint()
    published = engine.publish_many(2)
    engine.run()
    assert [event.delivery_id for event in module.seen] == published
    assert engine.statuses() == {"succeeded": 2}
    assert [str(record.exc_info[1]) for record in caplog.records if record.exc_info] == ["out of paper"] * 2


@sqlite_only
@pytest.mark.parametrize(
    "source",
    [
        "import no_such_module",
        "def includeme(config): 1 / 0",
        "includeme_is = 'missing'",
        "def (",
        "def includeme(c): c.add_view(print, route_name='x')",
    ],
)
def test_a_module_that_cannot_be_included_stops_the_start_and_is_named(include, source):
    with pytest.raises(Misconfigured, match="Cannot include faulty"):
        include(faulty=source)


@sqlite_only
def test_a_module_that_also_adds_pages_in_any_order_works_outside_the_web_process(include):
    pages = """
        def includeme(config):
            config.add_view(lambda request: {}, route_name="status", renderer="json")
            config.add_route("status", "/status")
    """
    engine, module = include(pages=pages, recording=RECORDING)
    engine.do(lifecycle.disable, engine.add_endpoint())
    assert len(module.seen) == 1


def test_a_slow_subscriber_does_not_hold_up_the_worker_and_finishing_waits_for_it():
    gate, seen = threading.Event(), []
    background = subscribers.InBackground(lambda events: gate.wait(60) and seen.extend(events))
    for number in range(100):
        background([number])
    assert seen == []
    gate.set()
    background.finish()
    assert seen == list(range(100))
