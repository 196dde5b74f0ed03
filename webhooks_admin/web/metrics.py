"""Serves /metrics for Prometheus. No label names an endpoint or a tenant, so the number of series is fixed."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from pyramid.config import Configurator
from pyramid.request import Request
from pyramid.response import Response

from ..errors import Conflict
from ..reports.metrics import Histogram, Metrics, read_metrics
from .api import RESOURCES
from .api.problems import STATUSES

_WRITE_COUNTS_AFTER = 5  # seconds
# Every code is reported from the start, with a count of 0. Otherwise Prometheus's `rate` would miss its first refusals.
_REFUSAL_CODES = sorted(
    {"unavailable", "unexpected"}
    | {kind.code for kind in STATUSES if kind is not Conflict}
    | {code for resource in RESOURCES for operation in resource.operations for code in operation.conflicts}
)


def includeme(config: Configurator) -> None:
    config.add_route("metrics", "/metrics")
    config.add_view(metrics, route_name="metrics", request_method="GET", permission="metrics")
    config.registry.runtime.store.tally.write_after = _WRITE_COUNTS_AFTER


def metrics(request: Request) -> Response:
    with request.store.read() as tx:
        collector = _Collector(read_metrics(tx))
    return Response(generate_latest(collector), content_type=CONTENT_TYPE_PLAIN_0_0_4, cache_control="no-store")


@dataclass(frozen=True)
class _Collector:
    figures: Metrics

    def collect(self) -> Iterator[Metric]:
        now = self.figures
        yield CounterMetricFamily("webhooks_messages_published", "Messages that producers published.", now.published)
        refusals = CounterMetricFamily("webhooks_api_refusals", "API calls that were refused.", labels=["code"])
        for code, count in (dict.fromkeys(_REFUSAL_CODES, 0) | now.refusals_by_code).items():
            refusals.add_metric([code], count)
        yield refusals

        attempts = CounterMetricFamily("webhooks_attempts", "Attempts, by success or error code.", labels=["outcome"])
        for outcome, count in now.attempts_by_outcome.items():
            attempts.add_metric([outcome], count)
        yield attempts

        yield _histogram("webhooks_attempt_duration_seconds", "How long attempts took.", now.attempt_durations)
        yield _histogram(
            "webhooks_delivery_delay_seconds",
            "The time from publishing to a delivery's first success.",
            now.delivery_delays,
        )

        yield GaugeMetricFamily("webhooks_backlog", "Deliveries that are pending or retrying.", now.backlog)
        yield GaugeMetricFamily(
            "webhooks_oldest_due_age_seconds",
            "How long the oldest due delivery has waited, paused endpoints left out.",
            now.oldest_due_age.total_seconds(),
        )
        yield GaugeMetricFamily("webhooks_workers", "Worker processes that are alive.", now.workers)
        yield GaugeMetricFamily("webhooks_in_flight", "Open requests, as the workers last reported.", now.in_flight)

        endpoints = GaugeMetricFamily("webhooks_endpoints", "Endpoints, by state.", labels=["state"])
        for state, count in now.endpoints_by_state.items():
            endpoints.add_metric([state], count)
        yield endpoints
        yield GaugeMetricFamily(
            "webhooks_breakers_open", "Enabled endpoints whose circuit breaker is open.", now.breakers_open
        )

        yield GaugeMetricFamily("webhooks_freezes", "Freezes that are in force.", now.freezes)
        yield GaugeMetricFamily(
            "webhooks_oldest_freeze_age_seconds",
            "How long the oldest freeze has been in force.",
            now.oldest_freeze_age.total_seconds(),
        )
        yield GaugeMetricFamily("webhooks_frozen_deliveries", "Deliveries that a freeze holds.", now.frozen_deliveries)


def _histogram(name: str, meaning: str, histogram: Histogram) -> HistogramMetricFamily:
    bounds, counts = zip(*sorted(histogram.by_bucket_ms.items()), strict=True)
    labels = [*(str(bound / 1000) for bound in bounds[:-1]), "+Inf"]
    buckets = list(zip(labels, accumulate(counts), strict=True))
    return HistogramMetricFamily(name, meaning, buckets=buckets, sum_value=histogram.total_ms / 1000)
