"""Ten times as many deliveries are waiting."""

from functools import partial

from ...lab import Lab
from ...product import drain_backlog, open_site
from ...reading import API_LISTS, compare_reads, late_sweep, pages
from ...report import FLAT, Comparison, Findings, compare


def run(lab: Lab) -> Findings:
    count, urls = lab.size(10_000, 200), lab.receiver.urls()
    few, many = f"a backlog of {count:,}", f"a backlog of {10 * count:,}"
    costs = lab.interleave(
        {few: partial(drain_backlog, lab, count, urls), many: partial(drain_backlog, lab, 10 * count, urls)}
    )
    comparisons = [
        compare(f"Draining {many}", "cpu_ms", costs, many, few, FLAT),
        compare("The worker's memory meanwhile", "peak_mb", costs, many, few, FLAT),
        *_reads(lab, count, few, many),
    ]
    return Findings(comparisons, costs)


def _reads(lab: Lab, count: int, few: str, many: str) -> list[Comparison]:
    with open_site(lab, lab.receiver.urls()) as small, open_site(lab, lab.receiver.urls()) as large:
        for site, size in ((small, count), (large, 10 * count)):
            site.publish(range(size))
            site.settle()
            site.installation.start_web()
        return [
            compare_reads(f"API lists with {many}", pages(API_LISTS, small, large), small, large, few),
            compare_reads(f"The sweep with {many}", {"sweep": late_sweep}, small, large, few),
        ]
