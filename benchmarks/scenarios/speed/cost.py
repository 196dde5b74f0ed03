"""What a delivery costs from its batch's publish to its record, in this code and in an earlier release.

The work comes in spells with a vacuum after each, so that dead rows' space is used again as it is in the long run.
The first spell does not count towards the targets, and neither does what the vacuums cost.
"""

from statistics import mean
from typing import NamedTuple

from ...lab import Lab
from ...product import BATCH
from ...releases import Release
from ...report import Comparison, Findings, Target, at_most, each
from ...system import both_releases, compare_cpu, open_system

SPELLS = 3
DISK_TARGETS = {"postgresql": 0.4, "sqlite": 0.6}


class Measured(NamedTuple):
    cpu_ms: dict[str, float]
    disk_bytes: float
    unvacuumed_bytes: float
    log_bytes: float


def run(lab: Lab) -> Findings:
    ours, theirs = both_releases(lab, _measure)

    def in_bytes(work: str, figure: str, target: Target | None = None) -> Comparison:
        return Comparison(work, "B", each(ours, figure), lab.against, each(theirs, figure), target)

    return Findings(
        [
            *compare_cpu(
                f"From batches of {BATCH} to the record, the whole system",
                [measured.cpu_ms for measured in ours],
                lab.against,
                [measured.cpu_ms for measured in theirs],
                at_most(0.75),
            ),
            in_bytes("Disk for a delivery, in the long run", "disk_bytes", at_most(DISK_TARGETS[lab.backend])),
            in_bytes("The same in a new database, with all its dead space", "unvacuumed_bytes"),
            in_bytes("Write-ahead log for a delivery", "log_bytes", at_most(0.5)),
        ]
    )


def _measure(lab: Lab, release: Release) -> Measured:
    count = lab.size(10_000, 500)
    with open_system(lab, release, lab.receiver.urls()) as system:
        system.start_worker()
        empty = system.database.disk_bytes()
        system.deliver_batches(count)
        unvacuumed = system.database.disk_bytes() - empty
        system.database.vacuum()

        before, spells = system.database.lasting_bytes(), []
        for _ in range(SPELLS):
            spells.append(system.deliver_batches(count).cpu_ms_by_kind)
            system.database.vacuum()
        grown = system.database.lasting_bytes() - before

        # In a spell of its own, because on SQLite measuring the log holds off the checkpoints, which cost CPU.
        logged = system.database.log_bytes(lambda: system.deliver_batches(count))
    cpu_ms = {kind: mean(spell[kind] for spell in spells) for kind in spells[0]}
    return Measured(cpu_ms, grown / (SPELLS * count), unvacuumed / count, logged / count)
