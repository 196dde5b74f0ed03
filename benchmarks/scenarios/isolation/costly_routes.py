"""How long one tenant's publishes take while another tenant's key and portal link call a costly route flat out.

The routes are tried one after the other, each for a few seconds, on one installation.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count

import uvloop

from webhooks_admin.access import api_keys, portal_links
from webhooks_admin.web.security import PORTAL_COOKIE

from ...lab import Lab, say
from ...meter import p99
from ...product import Site, open_site
from ...report import Comparison, Findings, at_most
from ...seeding import seed_endpoints, seed_history, seed_waiting
from ...traffic import client
from ...traffic.workload import tenant

CONNECTIONS = 16
PER_SECOND = 50
ALLOWED_MS = 100
CALM = "calm"
NOISY = 1  # the tenant's number; tenant 0 publishes

Route = Callable[[int], list[bytes]]  # the requests that a connection repeats, given the connection's number


def run(lab: Lab) -> Findings:
    rounds = lab.interleave({"every route": partial(_measure, lab)})["every route"]
    allowed = [p99_ms[CALM] + ALLOWED_MS for p99_ms in rounds]
    against = f"the calm p99 plus {ALLOWED_MS} ms"
    return Findings(
        [
            Comparison(
                f"A publish's p99 beside {name}", "ms", [ms[name] for ms in rounds], against, allowed, at_most(1)
            )
            for name in rounds[0]
            if name != CALM
        ]
    )


def _measure(lab: Lab) -> dict[str, float]:
    """Return the p99 in milliseconds beside each route."""
    with open_site(lab, [lab.receiver.url(0), lab.receiver.url(NOISY)]) as site:
        seed_history(site, lab.size(40_000, 1000), failing=0.5, first_endpoint=NOISY)
        site.installation.start_web()
        publishes = [site.publish_request(number, tenants=1) for number in range(lab.size(4 * PER_SECOND, 20))]
        uvloop.run(client.flood(site.installation.url, publishes, CONNECTIONS))  # to warm up
        p99_ms = {}
        for name, route in _routes(site):
            p99_ms[name], calls = uvloop.run(_publish_beside(site.installation.url, publishes, route))
            say(f"    {name}: p99 {p99_ms[name]:.0f} ms, {calls} calls answered")
        return p99_ms


def _routes(site: Site) -> Iterator[tuple[str, Route]]:
    name, endpoint_id = tenant(NOISY), site.endpoint_ids[NOISY]
    with site.store.write() as tx:
        key = {"authorization": f"Bearer {api_keys.create_key(tx, 'noisy', name)[1]}"}
        link, link_token = portal_links.create_link(tx, name)
    cookie = {"cookie": f"{PORTAL_COOKIE}={link_token}"}

    def api(method: str, path: str, body: bytes = b"") -> bytes:
        return client.request(method, f"{site.installation.url}/api/v1/tenants/{name}{path}", body, key)

    def portal(path: str) -> bytes:
        return client.request("GET", f"{site.installation.url}/portal/{link.id}{path}", b"", cookie)

    endpoint, dry_run = f"/endpoints/{endpoint_id}", b'{"since": "2020-01-01", "dry_run": true}'
    repeated = {
        CALM: [],
        "replay previews": [api("POST", f"{endpoint}/replay", dry_run)],
        "bulk redelivery previews": [api("POST", f"{endpoint}/redeliver-failed", dry_run)],
        "the API's lists": [api("GET", "/deliveries?limit=250&status=failed"), api("GET", "/messages?limit=250")],
        "the portal's endpoint pages": [portal("/endpoints"), portal(endpoint)],
        "the portal's lists": [portal("/deliveries"), portal("/attempts?status_code=404"), portal("/messages")],
        "the portal's previews": [portal(f"{endpoint}/{kind}?since=2020-01-01") for kind in ("replay", "redeliver")],
        "the portal's exports": [portal("/deliveries.csv"), portal("/attempts.csv")],
    }
    for route_name, requests in repeated.items():
        yield route_name, partial(lambda requests, number: requests, requests)

    backlogged = seed_endpoints(site, [(name, site.lab.receiver.url(2 + number)) for number in range(CONNECTIONS)])
    seed_waiting(site, [name], messages=site.lab.size(4000, 100))
    yield "disabling endpoints with backlogs", lambda number: [api("POST", f"/endpoints/{backlogged[number]}/disable")]


async def _publish_beside(url: str, publishes: list[bytes], route: Route) -> tuple[float, int]:
    """Return the publishes' p99 in milliseconds, and how many calls of the route were answered meanwhile."""
    noisy_pool, pool, answered = client.Pool(url), client.Pool(url), count()

    async def keep_calling(requests: list[bytes]) -> None:
        while requests:
            for request in requests:
                await noisy_pool.send(request)
                next(answered)

    async def publish(number: int) -> float:
        await asyncio.sleep(0.5 + number / PER_SECOND)
        began = time.monotonic()
        await pool.send(publishes[number])
        return 1000 * (time.monotonic() - began)

    callers = [asyncio.create_task(keep_calling(route(number))) for number in range(CONNECTIONS)]
    latencies = await asyncio.gather(*map(publish, range(len(publishes))))
    for caller in callers:
        caller.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await caller  # raises if the route refused a call
    return p99(latencies), next(answered)
