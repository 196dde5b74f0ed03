"""Ten times as many deliveries are finished."""

from functools import partial

from ...lab import Lab, say
from ...meter import Cost
from ...product import Site, open_site
from ...reading import API_LISTS, CONSOLE_PAGES, compare_reads, late_sweep, pages
from ...report import FLAT, Findings, compare
from ...seeding import seed_history
from ...traffic.workload import dealt

FAILING = 0.03


def run(lab: Lab) -> Findings:
    count = lab.size(100_000, 1000)
    few, many = f"a history of {count:,}", f"a history of {10 * count:,}"
    with open_site(lab, lab.receiver.urls()) as small, open_site(lab, lab.receiver.urls()) as large:
        for site, size in ((small, count), (large, 10 * count)):
            say(f"  seeding {size:,} deliveries")
            seed_history(site, size, FAILING)
            site.installation.start_web()
            site.log_in()
        reads = [
            compare_reads(f"API lists with {many}", pages(API_LISTS, small, large), small, large, few),
            compare_reads(f"Console pages with {many}", pages(CONSOLE_PAGES, small, large), small, large, few),
        ]
        costs = lab.interleave({few: partial(_drain, small), many: partial(_drain, large)})
        reads.append(compare_reads(f"The sweep with {many}", {"sweep": late_sweep}, small, large, few))
    comparisons = [
        compare(f"Draining with {many}", "cpu_ms", costs, many, few, FLAT),
        compare("The worker's memory meanwhile", "peak_mb", costs, many, few, FLAT),
    ]
    return Findings(comparisons + reads, costs)


def _drain(site: Site) -> Cost:
    numbers = range(site.lab.size(10_000, 200))
    site.publish(numbers)
    site.start_workers()
    cost = site.drain(dealt(numbers))
    site.stop_workers()
    return cost
