"""What a delivery costs after many others, while a snapshot from before them is held as a backup holds one."""

import contextlib
from functools import partial

from ...lab import Lab
from ...releases import THIS_CODE
from ...report import Findings, at_most
from ...system import compare_cpu, open_system

HELD, NONE = "a held snapshot", "no snapshot"
# Messages a second, with how many are published in each request.
RATES = {100: 1, 700: 10}


def run(lab: Lab) -> Findings:
    count = lab.size(100_000, 1000)
    rounds = lab.interleave({name: partial(_cpu_ms, lab, count, held=name == HELD) for name in (HELD, NONE)})
    findings = Findings()
    for rate, batch in RATES.items():
        held, free = ([by_rate[rate] for by_rate in rounds[name]] for name in (HELD, NONE))
        requests = "singly" if batch == 1 else f"in batches of {batch}"
        work = f"{rate} a second, {requests}, after {count:,} under {HELD}"
        findings.comparisons += compare_cpu(work, held, NONE, free, at_most(1.15))
    return findings


def _cpu_ms(lab: Lab, count: int, *, held: bool) -> dict[int, dict[str, float]]:
    """For each rate, by kind of process."""
    seconds = lab.size(8, 1)
    with open_system(lab, THIS_CODE, lab.receiver.urls()) as system:
        system.start_worker()
        with system.database.snapshot() if held else contextlib.nullcontext():
            system.deliver_batches(count)
            # So that neither side depends on when autovacuum comes. Under the snapshot it can remove nothing.
            system.database.vacuum()
            system.deliver(system.prepare(100), per_second=100)  # to warm up the route for single messages
            return {
                rate: system.deliver(system.prepare(rate * seconds, batch), rate).cpu_ms_by_kind
                for rate, batch in RATES.items()
            }
