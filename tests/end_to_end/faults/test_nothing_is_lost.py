import os
import time
import traceback

import pytest

from tests.end_to_end.faults.tools import incidents
from tests.end_to_end.faults.tools.audit import check_order
from tests.end_to_end.faults.tools.catalogue import faults_for
from tests.end_to_end.faults.tools.network import network_faults_for
from tests.end_to_end.faults.tools.pull_faults import PULL_FAULTS
from tests.end_to_end.faults.tools.pullers import Pullers
from tests.end_to_end.faults.tools.rig import ENDPOINTS_PER_MESSAGE
from tests.end_to_end.faults.tools.traffic import Event
from tests.support.network.mail_server import MailServer

# The long run. It has each kind of fault at least once, unless its minutes are up: then it audits what it has.
SEED = int(os.environ.get("CHAOS_SEED", "1"))
FAULTS = int(os.environ.get("CHAOS_FAULTS", "100"))
MINUTES = float(os.environ.get("CHAOS_MINUTES", "inf"))
MOST_MISHAPS = 5
DELIVERIES_PER_FAULT = 1000
MESSAGES_PER_FAULT = DELIVERIES_PER_FAULT // ENDPOINTS_PER_MESSAGE


@pytest.fixture
def mail_server():
    with MailServer() as server:
        yield server


def test_every_accepted_message_arrives_through_one_fault_of_each_kind(make_rig, backend):
    rig = make_rig(backend)
    with rig.producers:
        for name, fault in faults_for(rig).items():
            rig.inflict(name, fault)

    findings = rig.settle(hurry=True)

    assert findings.duplicates_after_worker_lost, "Some faults strike between sending and recording."


@pytest.mark.chaos
@pytest.mark.parametrize("backend", ["sqlite", "postgresql", "postgresql-queue"])
def test_every_accepted_message_arrives_through_silence_failovers_and_a_dead_proxy(make_rig, backend):
    rig = make_rig(backend, relayed=True)
    with rig.producers:
        for name, fault in network_faults_for(rig).items():
            rig.inflict(name, fault)

    findings = rig.settle(hurry=True)

    print(f"\n{backend}: {findings}")
    assert findings.deliveries


@pytest.mark.chaos
def test_every_accepted_message_is_pulled_through_one_fault_of_each_kind(make_rig, backend):
    rig = make_rig(backend)
    rig.pullers = Pullers(rig.installation, rig.endpoints)
    with rig.producers:
        for name, fault in PULL_FAULTS.items():
            rig.inflict(name, fault)

    findings = rig.settle(hurry=True)

    print(f"\n{backend}: {findings}")
    assert findings.duplicates_after_lost_lease, "Some faults strike between handling and reporting."


@pytest.mark.chaos
@pytest.mark.parametrize("backend", ["sqlite", "postgresql", "postgresql-queue"])
def test_every_accepted_message_arrives_through_a_long_run_of_faults(mail_server, make_rig, receiver, backend):
    began, mishaps = time.monotonic(), []
    rig = make_rig(backend, seed=SEED, batch=25, relayed=True, **incidents.SETTINGS, **mail_server.settings())
    rig.incidents = incidents.Incidents(rig.api, receiver, mail_server, rig.query)
    rig.pullers = Pullers(rig.installation, rig.endpoints)
    faults = faults_for(rig) | network_faults_for(rig) | PULL_FAULTS

    def is_enough():
        deliveries = len(rig.producers.accepted) * ENDPOINTS_PER_MESSAGE
        return rig.inflicted.total() >= max(FAULTS, len(faults)) and deliveries >= FAULTS * DELIVERIES_PER_FAULT

    def report(text):
        print(f"\n{backend}, {time.monotonic() - began:.0f} s: {text}", end="", flush=True)

    with rig.producers:
        for name in in_rounds(list(faults), rig.dice):
            if is_enough() or time.monotonic() - began > 60 * MINUTES:
                break
            # A few faults ahead, since some of them stop the publishing.
            rig.producers.batches_until = min(rig.inflicted.total() + 3, FAULTS) * MESSAGES_PER_FAULT
            report(f"fault {rig.inflicted.total() + 1}, {name}; {len(rig.producers.accepted):,} messages so far")
            try:
                rig.inflict(name, faults[name])
            except Exception:
                # The run fails for it, but only after the audit, which is worth having all the same.
                report(f"{name} did not go as expected, and is not counted:\n{traceback.format_exc()}")
                mishaps.append(name)
                if len(mishaps) == MOST_MISHAPS:
                    raise
                rig.start_afresh()
    report("waiting for the last deliveries")

    findings = rig.settle(hurry=False)

    report(f"none lost, none out of order, every duplicate explained: {findings}")
    report(f"seed {SEED}, {rig.inflicted.total()} faults of {len(rig.inflicted)} kinds")
    report(f"answers to producers: {dict(rig.producers.answers)}")
    rig.incidents.audit()
    report(f"for other tenants meanwhile: {dict(rig.incidents.ended)}\n")
    assert mishaps == []
    assert is_enough(), "The time was up before the run had its full size."


def in_rounds(names, dice):
    while True:
        yield from dice.sample(names, len(names))


@pytest.mark.parametrize(
    ("seen", "late"),
    [("1 2 +2 +1 3 +3", []), ("1 1 +1 1 3 +3", []), ("1 +1 3 1 +3", [1]), ("3 +3 1 +1", None), ("1 3 +1 +3", None)],
)
def test_the_audit_tells_a_late_repeat_from_a_broken_order(seen, late):
    """A plus marks the answer. Odd numbers share a key."""
    events = [Event(int(word), word, taken=word[0] == "+") for word in seen.split()]
    keys = {1: "odd", 2: "even", 3: "odd"}
    if late is None:
        with pytest.raises(AssertionError, match="Out of order"):
            check_order("/", events, keys)
    else:
        assert [event.number for event in check_order("/", events, keys)] == late


@pytest.mark.chaos
def test_a_file_system_with_no_space_left_loses_nothing(small_disk, make_rig, backend):
    def use_up_the_space(rig):
        ballast = small_disk / "ballast"
        with ballast.open("wb", buffering=0) as file, pytest.raises(OSError, match="No space left"):  # noqa: PT012
            while True:
                file.write(bytes(1 << 20))
        rig.wait_for_answers(503, 20)
        rig.move_on()
        ballast.unlink()
        if rig.postgres and not rig.postgres.answers():
            rig.postgres.restart()

    rig = make_rig(backend, batch=20, disk=small_disk)
    with rig.producers:
        rig.wait_for_answers(202, 20)
        rig.inflict("no space left", use_up_the_space)

    assert rig.settle(hurry=True).deliveries
