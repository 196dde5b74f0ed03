"""One worker drains one endpoint's backlog while the database is far away, as in another region."""

import time
from functools import partial
from statistics import median

import psycopg

from ...errors import InvalidRun
from ...lab import Lab
from ...meter import Cost
from ...product import open_site
from ...report import Comparison, Findings, at_least, compare
from ...traffic.relay import delayed
from ...traffic.workload import dealt

NEAR, FAR = "0.4 ms to the database", "10 ms to the database"
# In seconds. The relay and the server take about 0.2 ms more.
DELAYS = {NEAR: 0.0002, FAR: 0.0098}


def run(lab: Lab) -> Findings:
    if lab.backend != "postgresql":
        raise InvalidRun("SQLite is always on the worker's machine.")
    count = lab.size(3000, 200)
    rounds = lab.interleave({name: partial(_drain, lab, count, delay) for name, delay in DELAYS.items()})
    costs = {name: [cost for cost, _ in results] for name, results in rounds.items()}
    trips = {name: [trip for _, trip in results] for name, results in rounds.items()}
    comparisons = [
        compare(f"Draining {count:,} to one endpoint with {FAR}", "rate", costs, FAR, NEAR, at_least(0.5)),
        Comparison("The round trip of `SELECT 1` there, median", "ms", trips[FAR], NEAR, trips[NEAR]),
    ]
    return Findings(comparisons, costs)


def _drain(lab: Lab, count: int, delay: float) -> tuple[Cost, float]:
    """Its cost, and the round trip in milliseconds. Only the worker goes through the relay."""
    with open_site(lab, [lab.receiver.url(0)]) as site:
        site.publish(range(count), tenants=1)
        with delayed(str(site.installation.settings["database_url"]), delay) as url:
            round_trip = _round_trip_ms(url)
            site.installation.settings["database_url"] = url
            site.start_workers()
            return site.drain(dealt(range(count), 1)), round_trip


def _round_trip_ms(url: str) -> float:
    trips = []
    with psycopg.connect(url, autocommit=True) as connection:
        for _ in range(50):
            start = time.monotonic()
            connection.execute("SELECT 1")
            trips.append(time.monotonic() - start)
    return 1000 * median(trips)
