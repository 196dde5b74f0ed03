"""Which spans publishes and attempts get. `end_to_end/operations/test_tracing.py` has the real processes."""

import pytest

from tests.support.engine import OK, Engine, reply
from tests.support.network.collector import Collector
from tests.support.pulling import PullingEngine
from webhooks_admin.tracing.starting import open_tracer

on_sqlite = pytest.mark.parametrize("backend", ["sqlite"])

TRACE_ID, PRODUCER_ID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
SAMPLED, NOT_SAMPLED = ({"traceparent": f"00-{TRACE_ID}-{PRODUCER_ID}-{flags}"} for flags in ("01", "00"))
MESSAGE = {"event_type": "a", "payload": 1}


@pytest.fixture
def variables():
    return {}


@pytest.fixture
def spans(api, variables, monkeypatch):
    """Turns tracing on. `spans()` returns all that the collector has got once nothing is left to export."""
    with Collector() as collector:
        for name, value in (collector.environment() | variables).items():
            monkeypatch.setenv(name, value)
        api.store.tracer = open_tracer()
        provider = api.store.tracer._provider
        yield lambda: provider.force_flush() and collector.spans()
        provider.shutdown()


@on_sqlite
def test_each_message_without_a_traceparent_gets_a_trace_of_its_own(api, engine, spans):
    endpoint = api.add_endpoint()
    batch = api.post("/messages/batch", {"messages": [{"tenant": "acme", **MESSAGE}] * 2}, 202)["data"]
    test = api.post(f"endpoints/{endpoint['id']}/test", {}, 202)
    engine.run(OK)

    found = {(span.name, span.attributes["webhooks.message_id"]): span for span in spans()}
    assert (len(spans()), len({span.trace_id for span in spans()})) == (6, 3)
    for message in [*batch, test]:
        publish, attempt = found["publish", message["id"]], found["attempt", message["id"]]
        assert (publish.parent_id, attempt.parent_id, attempt.trace_id) == ("", publish.id, publish.trace_id)


def test_a_repeated_publish_adds_no_span(api, spans):
    for _ in range(2):
        api.post("messages", MESSAGE, 202, SAMPLED | {"Idempotency-Key": "one"})
    api.post("/messages/batch", {"messages": [{"tenant": "acme", "idempotency_key": "two", **MESSAGE}] * 2}, 202)
    assert len({span.id for span in spans()}) == len(spans()) == 2


@on_sqlite
def test_a_refused_publish_has_only_its_code(api, spans):
    api.post("messages", {"event_type": "not a name", "payload": 1}, 422, SAMPLED)
    api.post("/messages/batch", {"messages": [{"tenant": "_system", **MESSAGE}]}, 422, {"traceparent": "junk"})
    single, batch = spans()
    assert (single.trace_id, single.parent_id, batch.parent_id) == (TRACE_ID, PRODUCER_ID, "")
    assert [(span.failed, span.attributes) for span in (single, batch)] == [(True, {"error.type": "invalid"})] * 2


@on_sqlite
def test_the_producers_decision_not_to_sample_is_followed(api, engine, spans):
    api.add_endpoint()
    api.post("messages", MESSAGE, 202, NOT_SAMPLED)
    assert (len(engine.run(OK)), spans()) == (1, [])


@on_sqlite
@pytest.mark.parametrize(
    "variables", [{"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.5"}]
)
def test_a_sampled_trace_is_whole(api, engine, spans):
    api.add_endpoint()
    api.post("/messages/batch", {"messages": [{"tenant": "acme", **MESSAGE}] * 60}, 202)
    engine.run(OK)
    publishes = {span.id for span in spans() if span.name == "publish"}
    assert 0 < len(publishes) < 60
    assert {span.parent_id for span in spans() if span.name == "attempt"} == publishes


def test_reported_and_expired_leases_are_in_the_producers_trace(api, spans):
    engine = PullingEngine(api.store)
    endpoint_id = engine.add_endpoint()
    api.post("messages", MESSAGE, 202, SAMPLED)
    engine.pull(endpoint_id)
    engine.clock.advance(hours=1)
    engine.sweep()
    engine.clock.advance(hours=1)
    assert engine.report(endpoint_id, engine.pull(endpoint_id)) == 1

    publish, *leases = spans()
    assert [span.attributes.get("error.type") for span in leases] == ["timeout", None]
    assert {(span.trace_id, span.parent_id) for span in leases} == {(TRACE_ID, publish.id)}


@on_sqlite
def test_a_lost_attempt_has_one_span_although_its_result_comes_late(api, spans):
    engine = Engine(api.store)
    api.add_endpoint()
    api.post("messages", MESSAGE, 202, SAMPLED)
    claims = engine.claim()
    engine.clock.advance(hours=1)
    engine.sweep()
    engine.finish(claims, reply(500))
    [lost] = (span for span in spans() if span.name == "attempt")
    assert (lost.trace_id, lost.attributes["error.type"]) == (TRACE_ID, "worker_lost")
