"""Times the same reads on a small installation and on one ten times its size."""

import time
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from functools import partial
from statistics import median

from sqlalchemy import select

from webhooks_admin.db.models import Delivery
from webhooks_admin.engine.sweep import sweep

from .errors import InvalidRun
from .lab import say
from .product import Site
from .report import Comparison, at_most, number
from .traffic.workload import EVENT_TYPE, tenant

Read = Callable[[Site], object]

TRIES = 7
_T = "/api/v1/tenants/{tenant}"
# Filters that match nothing are among them, because those are the ones that scan.
API_LISTS = (
    f"{_T}/endpoints",
    f"{_T}/messages",
    f"{_T}/deliveries",
    f"{_T}/deliveries?endpoint_id={{endpoint}}",
    f"{_T}/deliveries?message_id={{message}}",
    f"{_T}/deliveries?status=failed",
    f"{_T}/deliveries?status=pending",
    f"{_T}/deliveries?status=retrying",
    f"{_T}/deliveries?error_code=tls",
    f"{_T}/deliveries?event_type={EVENT_TYPE}",
    f"{_T}/deliveries?until={{midway}}",
    f"{_T}/deliveries/{{delivery}}/attempts",
)
CONSOLE_PAGES = (
    "/",
    "/?span=7d",
    "/tenants",
    "/endpoints",
    "/endpoints/{endpoint}",
    "/endpoints/{endpoint}?span=7d",
    "/endpoints/{endpoint}/redeliver",
    "/messages",
    "/messages?event_type=never.sent",
    "/messages/{message}",
    "/deliveries",
    "/deliveries?tenant={tenant}",
    "/deliveries?status=failed",
    "/deliveries?endpoint_id={endpoint}&status=failed",
    "/deliveries?error_code=timeout",
    "/deliveries?status_code=418",
    "/deliveries?tenant={tenant}&status_code=204",
    "/deliveries?until={midway}",
    "/deliveries/{delivery}",
    "/attempts",
    "/attempts?outcome=failed",
    "/attempts?status_code=503",
    "/attempts?event_type=never.sent",
    "/redeliveries",
    "/audit",
    "/search?q=127.0.0.1",
    "/search?q=an-unused-key",
)


def pages(paths: Iterable[str], *sites: Site) -> dict[str, Read]:
    """A read for each path. Its placeholders are filled from a delivery halfway through each site's history."""
    names = {site: _names(site) for site in sites}

    def get(path: str, site: Site) -> None:
        headers = site.authorization if path.startswith(("/api/", "/metrics")) else {}
        if (status := site.http.get(path.format(**names[site]), headers=headers).status_code) != 200:
            raise InvalidRun(f"{path} answered {status}.")

    return {f"`{path.removeprefix(_T)}`": partial(get, path) for path in paths}


def late_sweep(site: Site) -> None:
    """A sweep two hours after the last, so that every waiting job is late and it has the most to do."""
    later = site.store.clock() + timedelta(hours=2)
    site.store.clock = lambda: later
    sweep(site.store)


def compare_reads(work: str, reads: Mapping[str, Read], small: Site, large: Site, against: str) -> Comparison:
    """The read that the larger size slows most."""
    comparisons = []
    for name, read in reads.items():
        rounds = [_median_ms(read, small, large) for _ in range(small.lab.repeat)]
        small_ms, large_ms = zip(*rounds, strict=True)
        title = f"{work}, worst of {len(reads)}: {name}" if len(reads) > 1 else work
        comparisons.append(Comparison(title, "ms", large_ms, against, small_ms, at_most(2)))
        say(f"  {name}: {number(median(small_ms))} ms, then {number(median(large_ms))} ms")
    return max(comparisons, key=lambda comparison: median(comparison.ratios))


def _median_ms(read: Read, *sites: Site) -> list[float]:
    times: dict[Site, list[float]] = {site: [] for site in sites}
    for _ in range(sites[0].lab.size(TRIES, 1)):
        for site in sites:
            start = time.monotonic()
            read(site)
            times[site].append(1000 * (time.monotonic() - start))
    return [median(times[site]) for site in sites]


def _names(site: Site) -> dict[str, str]:
    own = Delivery.tenant == tenant(0)
    middle = select(Delivery).where(own).order_by(Delivery.id).offset(site.count(Delivery, own) // 2).limit(1)
    with site.store.read() as tx:
        delivery = tx.session.scalars(middle).one()
    return {
        "tenant": delivery.tenant,
        "endpoint": delivery.endpoint_id,
        "message": delivery.message_id,
        "delivery": delivery.id,
        "midway": f"{delivery.created_at:%Y-%m-%dT%H:%M:%S.%fZ}",
    }
