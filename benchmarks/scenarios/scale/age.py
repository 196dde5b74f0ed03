"""An hour of mixed traffic with a short retention. Memory, threads, descriptors, disk and CPU should level off.

Nothing is hurried here: the worker's own timers run. It prunes every ten minutes, so that is the length of a period.
Each minute has single publishes and batches, to 48 plain endpoints, an ordered one and a pull endpoint with a
forwarder. A new tenant comes whose endpoints hang, the last such tenant is erased, and an operator reads pages.
"""

import contextlib
import time
from collections import defaultdict
from dataclasses import dataclass

import psutil
import uvloop

from tests.support.processes import Process

from ...lab import Lab, say
from ...meter import cpu_seconds
from ...product import BATCH_PATH, Site, batch_body, message_body, messages_path, open_site
from ...report import FLAT, Comparison, Findings, number, table
from ...traffic import client
from ...traffic.workload import ENDPOINTS, EVENT_TYPE, dealt, tenant

PULLED, ORDERED = 0, 1
PER_SECOND, BATCH = 60, 10
HANGING_ENDPOINTS = 20
PAGES = ("/", "/metrics", "/deliveries", "/messages", "/endpoints", f"/api/v1/tenants/{tenant(2)}/deliveries")
DISK, CPU = ("The database", "MB on disk"), ("The whole system", "ms of CPU each")

Figures = dict[tuple[str, str], float]  # by what is measured, and its unit


def run(lab: Lab) -> Findings:
    with open_site(lab, history_retention="5min", payload_retention="2min") as site:
        traffic = _Traffic(site, _start(site), seconds=lab.size(60, 1))
        periods = [traffic.period(minutes=lab.size(10, 1)) for _ in range(lab.size(6, 3))]
    _, second, *later = periods
    comparisons = [
        Comparison(
            f"{what} in the worst later period", unit, [max(one[what, unit] for one in later)], "the second", [at], FLAT
        )
        for (what, unit), at in second.items()
    ]
    head = [f"Period, on {lab.backend}", *(str(count) for count in range(1, len(periods) + 1))]
    rows = ([", ".join(figure), *(number(one[figure]) for one in periods)] for figure in second)
    return Findings(comparisons, other_tables=[table(head, rows)])


def _start(site: Site) -> dict[str, Process]:
    """Make the endpoints, start the processes, and return them by name."""
    installation, receiver = site.installation, site.lab.receiver
    web = installation.start_web()
    site.start_workers()
    site.log_in()
    pulled = installation.api.call("POST", f"/tenants/{tenant(PULLED)}/endpoints", {"kind": "pull"})
    for index in range(1, ENDPOINTS):
        installation.api.create_endpoint(receiver.url(index), tenant(index), ordered=index == ORDERED)
    environment = {"FORWARD_URL": installation.url, "FORWARD_TOKEN": pulled["pull_token"], "no_proxy": "*"}
    forwarder = installation.spawn("webhooks-forward", "--to", receiver.url(PULLED), env=environment)
    return {"The web process": web, "The worker": site.workers[0], "The forwarder": forwarder}


@dataclass
class _Traffic:
    site: Site
    processes: dict[str, Process]
    seconds: int  # in a minute
    published: int = 0
    passing_tenant: str | None = None

    def period(self, minutes: int) -> Figures:
        """Return the highest value of each figure, and the CPU for a delivery over the whole period."""
        lab, samples = self.site.lab, []
        everything = [*self.processes.values(), *(lab.servers if lab.backend == "postgresql" else [])]
        cpu, published = cpu_seconds(everything), self.published
        for _ in range(minutes):
            self._minute()
            samples.append(self._sample())
        highest = {figure: max(sample[figure] for sample in samples) for figure in samples[0]}
        highest[CPU] = 1000 * (cpu_seconds(everything) - cpu) / (self.published - published)
        say("    " + "; ".join(f"{what} {number(value)} {unit}" for (what, unit), value in highest.items()))
        return highest

    def _minute(self) -> None:
        site, end = self.site, time.monotonic() + self.seconds
        self._replace_passing_tenant()
        for page in PAGES:
            site.http.get(page, headers=site.authorization if page.startswith(("/api", "/metrics")) else None)
        numbers = range(self.published, self.published + PER_SECOND * self.seconds)
        self.published = numbers.stop
        requests = self._requests(numbers)
        uvloop.run(client.pace(site.installation.url, requests, len(requests) / max(1, end - time.monotonic())))
        site.lab.wait_for_arrivals(len(numbers))
        site.lab.receiver.collect(dealt(numbers))

    def _requests(self, numbers: range) -> list[bytes]:
        """Return requests that publish half of the messages singly, with ordering keys, and half in batches."""
        calls: list[tuple[str, bytes]] = []
        for at in range(0, len(numbers), 2 * BATCH):
            singles, batch = numbers[at : at + BATCH], numbers[at + BATCH : at + 2 * BATCH]
            calls += [(messages_path(n % ENDPOINTS), message_body(n, ordering_key=f"key-{n // 500}")) for n in singles]
            calls.append((BATCH_PATH, batch_body(batch)))
        url = self.site.installation.url
        return [client.request("POST", url + path, body, self.site.authorization) for path, body in calls]

    def _replace_passing_tenant(self) -> None:
        """Erase the last one while its retries wait. Whatever is kept for a tenant or an endpoint must go with it."""
        api, receiver = self.site.installation.api, self.site.lab.receiver
        if self.passing_tenant:
            api.call("DELETE", f"/tenants/{self.passing_tenant}")
        self.passing_tenant = f"passing-{self.published}"
        for index in range(HANGING_ENDPOINTS):
            api.create_endpoint(receiver.url(index, "hanging"), self.passing_tenant)
        api.publish(event_type=EVENT_TYPE, tenant=self.passing_tenant)

    def _sample(self) -> Figures:
        figures: Figures = defaultdict(int, {DISK: self.site.stored_bytes() / 2**20})
        for name, process in self.processes.items():
            for member in process.family():
                with contextlib.suppress(psutil.NoSuchProcess):
                    figures[name, "MB"] += member.memory_info().rss / 2**20
                    figures[name, "threads"] += member.num_threads()
                    figures[name, "descriptors"] += member.num_fds()
        return figures
