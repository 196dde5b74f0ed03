"""The product and the peers drain a backlog on all cores."""

import os
from functools import partial
from statistics import median

from ..lab import Lab
from ..meter import Cost
from ..peers.running import PEERS, Peer, RunningPeer
from ..product import drain_backlog
from ..report import Findings, at_least, compare, each
from ..traffic.receiver import Behaviour

WORKERS = os.cpu_count() or 1
RECEIVERS: dict[Behaviour, str] = {"instant": "instant replies", "slow": "replies after 100 ms"}


def run(lab: Lab) -> Findings:
    findings = Findings()
    for behaviour, replies in RECEIVERS.items():
        ours = f"{WORKERS} workers, {replies}"
        peers = {f"{peer.name}, {replies}": partial(_drain_peer, lab, peer, behaviour) for peer in PEERS}
        drain = partial(drain_backlog, lab, lab.size(20_000, 500), lab.receiver.urls(behaviour), WORKERS)
        costs = lab.interleave({ours: drain, **peers})
        faster = max((median(each(costs[name], "rate")), name) for name in peers)[1]
        findings.comparisons.append(compare(f"Draining with {ours}", "rate", costs, ours, faster, at_least(10)))
        findings.costs |= costs
    return findings


def _drain_peer(lab: Lab, peer: Peer, behaviour: Behaviour) -> Cost:
    with RunningPeer(lab, peer) as running:
        running.start(behaviour)
        # Fewer than the product gets, for about as many seconds.
        return running.drain(lab.size(1500, 50))
