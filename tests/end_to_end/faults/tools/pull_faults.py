"""The faults of pull endpoints. They need a rig with `pullers`."""

import signal
import time
from collections.abc import Callable
from functools import partial

from tests.end_to_end.faults.tools.catalogue import kill_web_at, wait_until_frozen
from tests.end_to_end.faults.tools.planting import wait_until_struck
from tests.end_to_end.faults.tools.pullers import LEASE
from tests.end_to_end.faults.tools.rig import Rig
from tests.end_to_end.faults.tools.saboteur import PULL_ROUTE_STEPS, PULLER_STEPS, SHORTEST_FREEZE
from tests.support.processes import Process


def replace(rig: Rig, name: str, fault: str) -> Process:
    """Kill a puller at whatever it is doing, and start it again with a planted fault."""
    rig.pullers.check_alive()
    rig.pullers.running[name].kill()
    return rig.pullers.start(name, fault)


def kill_puller_at(rig: Rig, name: str, step: str) -> None:
    puller = replace(rig, name, f"kill:{step}:{rig.dice.randrange(5)}")
    wait_until_struck(rig.installation, puller)
    assert puller.wait() == -signal.SIGKILL
    rig.pullers.start(name)
    # These join the lines that the lost leases hold back.
    rig.wait_for_answers(202, 10)


def freeze_forwarder(rig: Rig) -> None:
    """It sleeps, as a laptop does, until its leases have ended and their deliveries are due again."""
    forwarder = replace(rig, "forwarder", "freeze:handled:0")
    wait_until_frozen(forwarder)
    time.sleep(max(LEASE, SHORTEST_FREEZE))
    rig.sweep()
    forwarder.send_signal(signal.SIGCONT)
    forwarder.wait_for_log("as stale")


def stop_forwarder(rig: Rig) -> None:
    """It is a new forwarder, because one that still holds results from an earlier outage would rightly exit with 1."""
    forwarder = replace(rig, "forwarder", "none")
    forwarder.wait_for_log(" 200 ")
    time.sleep(rig.dice.random() / 2)
    assert forwarder.stop() == 0, forwarder.log[-3000:]
    rig.pullers.start("forwarder")


PULL_FAULTS: dict[str, Callable[[Rig], None]] = {
    **{
        f"{name} killed: {step}": partial(kill_puller_at, name=name, step=step)
        for name in ("forwarder", "consumer")
        for step in PULLER_STEPS
    },
    "forwarder frozen": freeze_forwarder,
    **{f"web killed: {step}": partial(kill_web_at, step=step) for step in PULL_ROUTE_STEPS},
    "forwarder stopped": stop_forwarder,
}
