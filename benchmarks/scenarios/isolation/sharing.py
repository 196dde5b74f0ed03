"""Several workers drain one endpoint's backlog, of which each may have only so many requests open."""

from functools import partial

from ...lab import Lab
from ...product import drain_backlog
from ...report import Findings, at_least, compare

ONE, FOUR = "one worker, one endpoint", "four workers, one endpoint"


def run(lab: Lab) -> Findings:
    count, urls = lab.size(3200, 320), [lab.receiver.url(0, "slower")]
    costs = lab.interleave(
        {ONE: partial(drain_backlog, lab, count, urls), FOUR: partial(drain_backlog, lab, count, urls, workers=4)}
    )
    work = f"Four workers drain {count:,} to one endpoint that answers after 200 ms"
    return Findings([compare(work, "rate", costs, FOUR, ONE, at_least(3))], costs)
