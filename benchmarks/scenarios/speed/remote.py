"""One endpoint's backlog is drained from a database that is 10 ms away, by this code and by an earlier release."""

import time

from ...errors import InvalidRun
from ...lab import Lab
from ...product import BATCH
from ...releases import Release
from ...report import Comparison, Findings, at_least
from ...system import both_releases, open_system
from ...traffic.relay import delayed
from ...traffic.workload import tenant
from .distance import DELAYS, FAR


def run(lab: Lab) -> Findings:
    if lab.backend != "postgresql":
        raise InvalidRun("SQLite is always on the worker's machine.")
    ours, theirs = both_releases(lab, _rate)
    return Findings([Comparison(f"One endpoint's rate with {FAR}", "a second", ours, lab.against, theirs, at_least(2))])


def _rate(lab: Lab, release: Release) -> float:
    """From resuming the endpoint to the last record. Only the worker goes through the relay."""
    count = lab.size(5000, 300)
    with (
        open_system(lab, release, [lab.receiver.url(0)]) as system,
        delayed(str(system.installation.settings["database_url"]), DELAYS[FAR]) as url,
    ):
        system.start_worker(database_url=url)
        system.deliver_batches(BATCH)  # to warm up

        endpoint = f"/tenants/{tenant(0)}/endpoints/{system.endpoint_ids[0]}"
        system.api.call("POST", f"{endpoint}/pause")
        backlog = system.prepare(count, BATCH)
        backlog.send()
        if lab.receiver.arrived():
            raise InvalidRun("The worker began before the measurement did.")

        began = time.monotonic()
        system.api.call("POST", f"{endpoint}/resume")
        system.wait_until_recorded(backlog)
        seconds = time.monotonic() - began
        system.collect(backlog)
        return count / seconds
