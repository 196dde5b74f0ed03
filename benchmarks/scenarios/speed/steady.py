"""Messages come one at a time, so that a worker has little to group."""

from functools import partial

import uvloop

from ...lab import Lab
from ...meter import Cost
from ...product import open_site
from ...report import Findings
from ...traffic import client
from ...traffic.workload import WARM_UP, dealt

PER_SECOND = 100
OURS = "one worker, steady"


def run(lab: Lab) -> Findings:
    count = lab.size(600, 50)
    return Findings(costs=lab.interleave({OURS: partial(_product, lab, count)}))


def _product(lab: Lab, count: int) -> Cost:
    with open_site(lab, lab.receiver.urls()) as site:
        site.start_serving()
        requests = [site.publish_request(number) for number in range(count)]
        meter = site.meter()
        uvloop.run(client.pace(site.installation.url, requests, PER_SECOND))
        lab.wait_for_arrivals(count)
        site.wait_until_recorded()
        cost = meter.read(count)
        lab.receiver.collect(dealt(range(count)))
        site.expect_succeeded(count + len(WARM_UP))
        return cost
