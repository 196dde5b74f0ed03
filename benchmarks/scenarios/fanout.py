"""Many endpoints with little work each. They share the 50 origins, which leaves new connections aside."""

from ..lab import Lab
from ..meter import Cost
from ..product import drain_backlog, open_site
from ..report import Findings, at_most, compare
from ..workload import tenant


def run(lab: Lab) -> Findings:
    count, wide, scattered = lab.size(20_000, 500), lab.size(1000, 200), lab.size(10_000, 200)
    usual = "50 endpoints"
    one_to_many, one_each = f"one message to {wide:,} endpoints", f"{scattered:,} endpoints with one message each"
    urls = [lab.receiver.url(index) for index in range(scattered)]

    def broadcast() -> Cost:
        with open_site(lab) as site:
            site.add_endpoints((tenant(0), url) for url in urls[:wide])
            site.start_workers()

            def send(number: int) -> Cost:
                site.publish([number], tenants=1)
                return site.drain({(number, endpoint) for endpoint in range(wide)})

            send(0)  # opens the connections
            return send(1)

    costs = lab.interleave(
        {
            one_to_many: broadcast,
            usual: lambda: drain_backlog(lab, count, lab.receiver.urls()),
            one_each: lambda: drain_backlog(lab, scattered, urls),
        }
    )
    comparisons = [
        compare(name.capitalize(), "cpu_ms", costs, name, usual, at_most(2)) for name in (one_to_many, one_each)
    ]
    return Findings(comparisons, costs)
