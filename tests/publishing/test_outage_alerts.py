"""Each outage raises one `endpoint.failing` and one `endpoint.recovered`, however its circuit breaker is closed."""

import pytest

from tests.support.engine import OK, Engine, reply
from webhooks_admin.endpoints import editing, lifecycle
from webhooks_admin.recovery import recoveries
from webhooks_admin.recovery.scope import Scope
from webhooks_admin.values.times import EPOCH

FAILING, RECOVERED = "endpoint.failing", "endpoint.recovered"


def down(claim):
    return OK if claim.target.tenant == "_system" else reply(503)


def raised(engine):
    return [alert["type"] for alert in engine.alerts()]


@pytest.fixture
def engine(make_store):
    engine = Engine(make_store(retry_jitter=0, retry_schedule="1m", max_attempts=20, breaker_after="1m"))
    engine.add_endpoint("_system", event_types=[FAILING, RECOVERED])
    return engine


@pytest.fixture
def endpoint_id(engine):
    """Provide an endpoint whose breaker has just opened."""
    endpoint_id = engine.add_endpoint()
    engine.publish()
    engine.run_for(down, seconds=61)
    assert raised(engine) == [FAILING]
    return endpoint_id


def change_the_url(tx, tenant, endpoint_id):
    editing.update_endpoint(tx, tenant, endpoint_id, url="http://127.0.0.1/elsewhere")


def recover(tx, tenant, endpoint_id):
    recoveries.start(tx, Scope(EPOCH))


@pytest.mark.parametrize("close", [lifecycle.retry_now, lifecycle.enable, change_the_url, recover])
def test_closing_the_breaker_by_hand_neither_repeats_nor_loses_an_alert(engine, endpoint_id, close):
    engine.do(close, endpoint_id)
    engine.run_for(down, minutes=3)
    assert (bool(engine.endpoint(endpoint_id).breaker_opened_at), raised(engine)) == (True, [FAILING])

    engine.do(close, endpoint_id)
    engine.run_for(OK, minutes=1)
    failing, recovered = engine.alerts()
    assert (recovered["type"], recovered["data"]["failing_since"]) == (RECOVERED, failing["data"]["failing_since"])

    engine.publish()
    engine.run_for(down, seconds=61)
    assert raised(engine) == [FAILING, RECOVERED, FAILING]


def test_a_test_that_passes_on_a_disabled_endpoint_gives_no_all_clear(engine, endpoint_id):
    engine.do(lifecycle.disable, endpoint_id)
    engine.send_test(endpoint_id)
    engine.run(OK)
    engine.do(lifecycle.enable, endpoint_id)
    assert raised(engine) == [FAILING]

    engine.publish_many(2)
    engine.run(OK)
    failing, recovered = engine.alerts()
    assert (recovered["type"], recovered["data"]["failing_since"]) == (RECOVERED, failing["data"]["failing_since"])
