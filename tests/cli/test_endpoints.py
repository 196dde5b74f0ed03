import shlex
import sys
import types

import pytest

from tests.support.engine import Engine, reply
from webhooks_admin.db.lookup import find
from webhooks_admin.db.models import Endpoint
from webhooks_admin.events import EndpointDisabled


@pytest.fixture
def engine(store):
    return Engine(store)


def test_each_switch_sets_its_state_and_takes_an_id_as_it_is_pasted(cli, engine):
    endpoint_id = engine.add_endpoint()
    states = {"pause": (True, True), "disable": (False, True), "resume": (False, False), "enable": (True, False)}
    for name, state in states.items():
        cli(name, f" {endpoint_id.upper()}\n")
        with engine.store.read() as tx:
            endpoint = find(tx, Endpoint, None, endpoint_id)
        assert (endpoint.enabled, endpoint.paused) == state


@pytest.mark.parametrize("name", ["enable", "disable", "pause", "resume", "retry-now"])
def test_an_unknown_endpoint_is_refused(cli, name):
    assert cli(name, "ep_\x1b[2J", status=1).stderr == "Error: There is no endpoint 'ep_\\x1b[2J'.\n"


def test_enabling_prints_the_command_that_sends_all_that_was_missed(cli, engine):
    engine.clock.advance(hours=-30)
    endpoint_id = engine.add_endpoint()
    engine.fail_many(2)
    cli("disable", endpoint_id)
    engine.publish_many(3)
    _, *suggested = shlex.split(cli("enable", endpoint_id).stderr.splitlines()[-1])
    assert "5 would be queued" in cli(*suggested, "--dry-run").stdout


def test_retry_now_counts_and_says_that_no_worker_is_alive(cli, engine):
    endpoint_id = engine.add_endpoint()
    engine.publish_many(2)
    engine.run_for(seconds=1, answer=reply(500))
    result = cli("retry-now", endpoint_id)
    assert result.stdout == "Made 2 waiting deliveries due.\n"
    assert "No worker is alive" in result.stderr


def test_a_command_raises_its_events_to_subscribers(cli, engine, monkeypatch):
    heard, module = [], types.ModuleType("subscriber_of_a_test")
    module.includeme = lambda config: config.add_subscriber(heard.append, EndpointDisabled)
    module.__file__ = __file__
    monkeypatch.setitem(sys.modules, module.__name__, module)
    endpoint_id = engine.add_endpoint()
    cli("disable", endpoint_id, includes=module.__name__)
    assert [(event.endpoint_id, event.reason) for event in heard] == [(endpoint_id, "manual")]
