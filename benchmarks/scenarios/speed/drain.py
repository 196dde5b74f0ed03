"""One worker drains a backlog, beside senders that do nothing but send."""

from ...lab import Lab
from ...product import drain_backlog
from ...report import Findings, at_least, compare
from ...traffic import baselines

PLAIN, TLS = "one worker", "one worker, TLS"
HTTPX, LIMIT = "bare httpx loop", "raw asyncio sender"


def run(lab: Lab) -> Findings:
    count, receiver = lab.size(20_000, 500), lab.receiver
    costs = lab.interleave(
        {
            LIMIT: lambda: baselines.raw_asyncio(receiver, count),
            HTTPX: lambda: baselines.httpx_loop(receiver, count // 4),
            PLAIN: lambda: drain_backlog(lab, count, receiver.urls()),
            TLS: lambda: drain_backlog(lab, count, receiver.urls(origin="https://127.0.0.1")),
        }
    )
    work = f"Draining {count:,} messages, one worker"
    comparisons = [
        compare(work, "per_cpu_second", costs, PLAIN, HTTPX, at_least(1)),
        compare("The same against the limit", "per_cpu_second", costs, PLAIN, LIMIT),
        compare("The same over TLS", "rate", costs, TLS, PLAIN, at_least(0.7)),
    ]
    return Findings(comparisons, costs)
