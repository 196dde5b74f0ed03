"""What two healthy tenants notice while a large one is erased, in the worst of the spells that it lasts."""

import time
from collections.abc import Callable
from functools import partial
from math import inf

from tests.support.waiting import wait_for
from webhooks_admin.db.models import Attempt, Delivery
from webhooks_admin.retention import tenant_erasure

from ...errors import InvalidRun
from ...lab import Lab, say
from ...product import Site
from ...report import Findings
from ...seeding import seed_endpoints, seed_history, seed_waiting
from ...traffic.workload import tenant
from .neighbours import Noticed, beside, measure

ERASED = 2  # the tenant's number, after the healthy ones


def run(lab: Lab) -> Findings:
    count = lab.size(1_000_000, 20_000)
    return beside(lab, {f"While a tenant with {count:,} deliveries is erased": partial(_erasing, count)})


def _erasing(count: int, site: Site) -> Noticed:
    """A tenth of them are still waiting, for a receiver that hangs. The others have an attempt each."""
    name = tenant(ERASED)
    seed_endpoints(site, [(name, site.lab.receiver.url(ERASED, "hanging"))])
    seed_waiting(site, [name], messages=count // 10)
    seed_history(site, count - count // 10, failing=0.03, first_endpoint=ERASED)
    site.release()
    wait_for(site.lab.receiver.hanging, "hanging requests")

    def is_going() -> bool:
        with site.store.read() as tx:
            return tenant_erasure.progress(tx, name) is not None

    def erase() -> Callable[[], float]:
        site.http.delete(f"/api/v1/tenants/{name}", headers=site.authorization)
        return lambda: inf

    # For as long as it lasts, since attempts, deliveries and messages go one table after the other.
    began, spells = time.monotonic(), [measure(site, erase)]
    while is_going():
        spells.append(measure(site))
    say(f"    erasing took {time.monotonic() - began:.0f} s at most")
    for noticed in spells:
        say(f"    p99 {noticed.p99_ms:.0f} ms, {noticed.rate:.0f} a second")
    if site.count(Delivery, Delivery.tenant == name) or site.count(Attempt, Attempt.tenant == name):
        raise InvalidRun("The erasure has ended, but rows of the tenant are left.")
    return Noticed(max(noticed.p99_ms for noticed in spells), min(noticed.rate for noticed in spells))
