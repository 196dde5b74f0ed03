"""Real processes export their spans over OTLP."""

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from tests.support.network.collector import Collector
from tests.support.network.receiver import hang, respond


def start(installation, environment, *consumer_flags):
    installation.migrate()
    worker = installation.start_worker(*consumer_flags, env=environment, wait=False)
    web = installation.start_web("--workers", 1, env=environment)
    installation.wait_for_worker(worker)
    return web, worker


def test_one_trace_leads_from_the_producers_span_to_the_second_attempt(install, backend, receiver, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    installation = install(backend, retry_schedule="1s")
    with Collector() as collector:
        variables = {"OTEL_BSP_SCHEDULE_DELAY": "50", "OTEL_EXPORTER_OTLP_HEADERS": "authorization=Bearer%20TOKEN"}
        # With PostgreSQL the worker is a forked process, as the web process always is.
        kind = "process" if backend == "postgresql" else "thread"
        start(installation, collector.environment() | variables, "--worker-type", kind)
        api = installation.api
        url = receiver.script("/private-path", respond(503, b"private reply"), respond(200, b"private reply"))
        endpoint = api.create_endpoint(f"{url}?private-query")

        provider, headers = TracerProvider(shutdown_on_exit=False), {"Idempotency-Key": "private-key"}
        provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(collector.url("/v1/traces"))))
        with provider.get_tracer("shop").start_as_current_span("checkout"):
            TraceContextTextMapPropagator().inject(headers)
            body = {"event_type": "invoice.paid", "payload": "private payload", "tags": ["private-tag"]}
            message = api.post("/tenants/acme/messages", json=body, headers=headers).json()
        provider.shutdown()
        producer, publish, first, second = spans = collector.wait_for_spans(4)

    assert [span.name for span in spans] == ["checkout", "publish", "attempt", "attempt"]
    assert {span.trace_id for span in spans} == {producer.trace_id}
    assert [span.parent_id for span in spans] == ["", producer.id, publish.id, publish.id]
    assert [(span.service, span.failed) for span in spans[1:]] == [("webhooks-admin", x) for x in (False, True, False)]
    assert publish.start < publish.end
    assert first.start <= first.end < second.start
    of_message = {
        "webhooks.tenant": "acme",
        "webhooks.message_id": message["id"],
        "webhooks.event_type": "invoice.paid",
    }
    of_delivery = {"webhooks.endpoint_id": endpoint["id"], "webhooks.delivery_id": message["deliveries"][0]["id"]}
    failure = {"webhooks.attempt": 1, "webhooks.status_code": 503, "webhooks.status": "retrying"}
    success = {"webhooks.attempt": 2, "webhooks.status_code": 200, "webhooks.status": "succeeded"}
    assert publish.attributes == of_message | {"webhooks.deliveries": 1}
    assert first.attributes == of_message | of_delivery | failure | {"error.type": "http_status"}
    assert second.attributes == of_message | of_delivery | success
    assert not any(b"private" in request.body for request in collector.requests)
    assert [request.headers.get("authorization") for request in collector.requests].count("Bearer TOKEN") >= 2
    assert not any("traceparent" in request.headers for request in receiver.requests)


def test_a_stopping_process_exports_its_last_spans(install, receiver):
    installation = install()
    with Collector() as collector:
        processes = start(installation, collector.environment() | {"OTEL_BSP_SCHEDULE_DELAY": "3600000"})
        installation.api.create_endpoint(receiver.url())
        installation.api.wait_for_status(installation.api.publish()["deliveries"][0]["id"], "succeeded")
        assert collector.spans() == []
        assert [process.stop() for process in processes] == [0, 0]
        assert [span.name for span in collector.wait_for_spans(2)] == ["publish", "attempt"]


def test_nothing_waits_for_a_collector_that_never_answers(install, receiver):
    installation = install()
    with Collector() as collector:
        collector.default = hang
        # An export lasts for an hour, so whatever waited for one would never end.
        variables = {"OTEL_EXPORTER_OTLP_TIMEOUT": "3600", "OTEL_BSP_SCHEDULE_DELAY": "50"}
        small = {"OTEL_BSP_MAX_QUEUE_SIZE": "10", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "10"}
        processes = start(installation, collector.environment() | variables | small)
        installation.api.create_endpoint(receiver.url())
        installation.api.publish()
        collector.wait_for(2)

        installation.api.publish_many(50)
        installation.api.wait_for_status(installation.api.publish()["deliveries"][0]["id"], "succeeded")
        receiver.wait_for(52)

        assert [process.stop() for process in processes] == [0, 0]
        assert len(collector.requests) == 2
    for process in processes:
        assert 1 <= process.log.count("Queue full") <= 3
