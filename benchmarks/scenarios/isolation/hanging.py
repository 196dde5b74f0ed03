"""What healthy endpoints notice when a fifth of all endpoints take requests and never answer."""

from functools import partial

import uvloop

from tests.support.waiting import wait_for

from ...lab import Lab
from ...meter import p99
from ...product import open_site
from ...report import Comparison, Findings, at_most
from ...traffic import client
from ...traffic.workload import ENDPOINTS, WARM_UP, dealt, tenant

PER_SECOND = 100
HEALTHY = ENDPOINTS * 4 // 5
BACKLOG_EACH = 100


def run(lab: Lab) -> Findings:
    # Longer than `total_timeout`, so that the hanging requests time out, are recorded and are replaced meanwhile.
    count = lab.size(1200, 100)
    latencies = lab.interleave({name: partial(_p99_ms, lab, count, name == "hanging") for name in ("calm", "hanging")})
    work = "Publish to arrival while a fifth of the endpoints hang, p99"
    return Findings([Comparison(work, "ms", latencies["hanging"], "when none hangs", latencies["calm"], at_most(2))])


def _p99_ms(lab: Lab, count: int, hanging: bool) -> float:
    receiver, others = lab.receiver, range(HEALTHY, ENDPOINTS)
    answering = HEALTHY if hanging else ENDPOINTS
    with open_site(lab, receiver.urls()[:answering]) as site:
        site.start_serving()
        if hanging:
            site.add_endpoints((tenant(index), receiver.url(index, "hanging")) for index in others)
            site.publish(number for number in range(BACKLOG_EACH * ENDPOINTS) if number % ENDPOINTS in others)
            site.release()
            full = len(others) * site.store.settings.max_in_flight_per_endpoint
            wait_for(lambda: receiver.hanging() >= full, f"{full} hanging requests")

        requests = [site.publish_request(number) for number in range(count)]
        sent_at = uvloop.run(client.pace(site.installation.url, requests, PER_SECOND))
        expected = {(number, endpoint) for number, endpoint in dealt(range(count)) if endpoint < answering}
        lab.wait_for_arrivals(len(expected))
        wait_for(lambda: site.succeeded() == len(expected) + len(WARM_UP), "every success to be recorded")
        healthy = [arrival for arrival in receiver.collect(expected) if arrival.endpoint < HEALTHY]
        return 1000 * p99([arrival.at - sent_at[arrival.message] for arrival in healthy])
