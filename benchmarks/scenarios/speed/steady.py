"""Messages come one at a time, so that a worker has little to group."""

from functools import partial
from statistics import median

import uvloop

from ...lab import Lab
from ...meter import Cost
from ...peers.running import PEERS, Peer, RunningPeer
from ...product import open_site
from ...report import Findings, at_most, compare, each
from ...traffic import client
from ...traffic.workload import WARM_UP, dealt

PER_SECOND = 100
OURS = "one worker, steady"


def run(lab: Lab) -> Findings:
    count = lab.size(600, 50)
    peers = {f"{peer.name}, steady": partial(_peer, lab, peer, count) for peer in PEERS}
    costs = lab.interleave({OURS: partial(_product, lab, count), **peers})
    cheaper = min(peers, key=lambda name: median(each(costs[name], "cpu_ms")))
    work = f"A steady {PER_SECOND} messages a second"
    return Findings([compare(work, "cpu_ms", costs, OURS, cheaper, at_most(0.3))], costs)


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


def _peer(lab: Lab, peer: Peer, count: int) -> Cost:
    with RunningPeer(lab, peer) as running:
        running.start()
        return running.steady(count, PER_SECOND)
