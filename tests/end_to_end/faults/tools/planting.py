"""Starts the processes of an installation under the saboteur."""

from tests.end_to_end.faults.tools import saboteur
from tests.end_to_end.faults.tools.traffic import PATIENCE
from tests.support.installation import CHECKOUT, PROGRAMS, Installation
from tests.support.processes import Process
from tests.support.waiting import wait_for


def spawn_with(fault: str, installation: Installation, program: str, *arguments: str, **env: str) -> Process:
    command = ["-m", saboteur.__name__, fault, PROGRAMS / program, *arguments]
    return installation.spawn("python", *command, env={"PYTHONPATH": f"{CHECKOUT}:{CHECKOUT}/client", **env})


def worker_with(fault: str, installation: Installation, *flags: str, **env: str) -> Process:
    return spawn_with(fault, installation, "huey_consumer", "webhooks_admin.worker.huey", *flags, **env)


def web_with(fault: str, installation: Installation, **env: str) -> Process:
    installation.web = spawn_with(
        fault, installation, "webhooks-admin", "serve", "--listen", installation.listen, **env
    )
    return installation.web


def wait_until_struck(installation: Installation, process: Process) -> None:
    struck = saboteur.evidence(installation.directory, process.pid)
    # Its children are noted on the way, as they cannot be found once it is dead.
    wait_for(lambda: struck.exists() or not process.family(), "the planted fault to strike", PATIENCE, every=0.05)
    assert struck.exists(), f"The process ended before its fault struck:\n{process.log[-3000:]}"
