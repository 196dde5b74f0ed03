"""Ten times as many endpoints have a delivery that has been due for ten minutes."""

from datetime import timedelta

from webhooks_admin.engine.sweep import Swept, sweep

from ...errors import InvalidRun
from ...lab import Lab
from ...product import Site, open_site
from ...reading import compare_reads, pages
from ...report import Findings
from ...seeding import seed_endpoints, seed_waiting
from ...traffic.workload import tenant

TENANTS = 100


def run(lab: Lab) -> Findings:
    count = lab.size(2000, 200)
    few, many = f"{count:,} endpoints", f"{10 * count:,} endpoints with due work"
    # No job is late within the hour, so the sweep has nothing to do.
    with open_site(lab, requeue_after="1h") as small, open_site(lab, requeue_after="1h") as large:
        for site, size in ((small, count), (large, 10 * count)):
            _fill(site, size)
        overview, metrics = (pages([path], small, large) for path in ("/", "/metrics"))
        comparisons = [
            compare_reads(f"The overview with {many}", overview, small, large, few),
            compare_reads(f"`/metrics` with {many}", metrics, small, large, few),
            compare_reads(f"An idle sweep with {many}", {"sweep": _idle_sweep}, small, large, few),
        ]
    return Findings(comparisons)


def _fill(site: Site, endpoints: int) -> None:
    seed_endpoints(site, [(tenant(number % TENANTS), site.lab.receiver.url(number)) for number in range(endpoints)])
    clock = site.store.clock
    site.store.clock = lambda: clock() - timedelta(minutes=10)
    seed_waiting(site, map(tenant, range(TENANTS)), messages=1)
    site.store.clock = clock
    site.settle()
    site.installation.start_web()
    site.log_in()


def _idle_sweep(site: Site) -> None:
    if (swept := sweep(site.store)) != Swept():
        raise InvalidRun(f"The sweep was not idle: {swept}")
