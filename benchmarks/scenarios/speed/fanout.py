"""Many endpoints with little work each."""

from functools import partial

from ...lab import Lab
from ...meter import Cost
from ...product import drain_backlog, open_site
from ...report import Findings, at_most, compare
from ...traffic.workload import tenant

USUAL = "50 endpoints"


def run(lab: Lab) -> Findings:
    wide, scattered = lab.size(1000, 100), lab.size(10_000, 200)
    sides = {
        f"one message to {wide:,} endpoints": partial(_fan_out, lab, wide, tenants=1),
        f"{scattered:,} endpoints with one message each": partial(_fan_out, lab, scattered, tenants=scattered),
    }
    costs = lab.interleave({USUAL: partial(drain_backlog, lab, lab.size(20_000, 500), lab.receiver.urls()), **sides})
    return Findings([compare(name.capitalize(), "cpu_ms", costs, name, USUAL, at_most(2)) for name in sides], costs)


def _fan_out(lab: Lab, endpoints: int, tenants: int) -> Cost:
    """One message for each tenant, to endpoints that the worker has never seen."""
    with open_site(lab) as site:
        site.add_endpoints((tenant(index % tenants), lab.receiver.url(index)) for index in range(endpoints))
        # One more tenant, on the same 50 origins, opens the connections beforehand.
        openers = range(lab.size(1000, 100))
        site.add_endpoints((tenant(tenants), lab.receiver.url(index)) for index in openers)
        site.start_workers()
        site.publish([tenants], tenants + 1)
        site.drain({(tenants, index) for index in openers})

        site.publish(range(tenants), tenants)
        return site.drain({(index % tenants, index) for index in range(endpoints)})
