"""Runs a program of the installation with a fault planted in it, so that the product needs no hooks for that.

python -m tests.end_to_end.faults.saboteur kill:claim_committed:3 huey_consumer webhooks_admin.worker.huey
python -m tests.end_to_end.faults.saboteur clock:-3600 webhooks-admin serve
"""

import asyncio
import inspect
import itertools
import os
import pkgutil
import runpy
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class Step(NamedTuple):
    """The moment just before or after a call. `counts` sees the call's arguments, or else its result."""

    function: str
    when: str
    counts: Callable[..., object] = lambda *_: True
    package: str = "webhooks_admin"


# In the order of an attempt.
ATTEMPT_STEPS = {
    "job_taken": Step("engine.claimer:Claimer.claim", "before"),
    "claim_written": Step("engine.claimer:claim", "after", lambda claimed: claimed.claims),
    "claim_committed": Step("engine.claimer:Claimer.claim", "after", bool),
    "signed": Step("sending.destination:Destination.request", "after"),
    "sent": Step("sending.transport.connection:Connection.data_received", "before"),
    "answered": Step("engine.claimer:Claimer.record", "before"),
    "record_written": Step("engine.claimer:record", "after", lambda recorded: recorded.counted),
    "record_committed": Step("tasks.job_queue:Queue.enqueue", "before", lambda _, jobs: any(job.at for job in jobs)),
}
# In the web process, each before the answer to a consumer.
PULL_ROUTE_STEPS = {
    "pull_committed": Step("pulling.leasing:hand_over", "before"),
    "results_written": Step("pulling.reporting:record", "after", lambda recorded: recorded.counted),
    "results_committed": Step("pulling.reporting:log_attempts", "before"),
}
CLIENT = "webhooks_admin_client"
# In the order of a pulled delivery, in the forwarder and in a consumer alike.
PULLER_STEPS = {
    "pulled": Step("calls:Call.read", "after", lambda answer: isinstance(answer, list) and answer, CLIENT),
    "handled": Step("pulling.deliveries:PulledDelivery.set_result", "after", package=CLIENT),
}
STEPS = {
    **ATTEMPT_STEPS,
    **PULL_ROUTE_STEPS,
    **PULLER_STEPS,
    "attempt_started": Step("sending.attempt:AttemptRunner.attempt", "before"),
    "publish_written": Step("publishing.publisher:add_deliveries", "after"),
    "publish_committed": Step("tasks.job_queue:Queue.enqueue", "before"),
    "sweep_written": Step("chunked:requeue_late", "after"),
}
# A freeze that is ended sooner than this is repeated at the next chance.
SHORTEST_FREEZE = 8
FIRST_PROCESS = os.getpid()


def evidence(directory: Path, pid: int) -> Path:
    """The file that exists once the fault planted in this process, or in one of its forks, has struck."""
    return directory / f"struck-{pid}"


def kill() -> None:
    os.kill(FIRST_PROCESS, signal.SIGKILL)
    os.kill(os.getpid(), signal.SIGKILL)


def freeze() -> None:
    began = time.monotonic()
    signal.raise_signal(signal.SIGSTOP)
    if time.monotonic() - began < SHORTEST_FREEZE:
        evidence(Path(), FIRST_PROCESS).unlink()


def fail() -> None:
    raise MemoryError("Planted by a test.")


def stop_loop() -> None:
    asyncio.get_running_loop().stop()


ACTIONS = {action.__name__: action for action in (kill, freeze, fail, stop_loop)}


def plant(action: Callable[[], None], step: Step, spared: int) -> None:
    """Run `action` once: when the step is reached, after it has been passed `spared` times."""
    owner_name, name = f"{step.package}.{step.function}".replace(":", ".").rsplit(".", 1)
    owner = pkgutil.resolve_name(owner_name)
    original = inspect.getattr_static(owner, name)
    passes = itertools.count()
    struck = evidence(Path.cwd(), FIRST_PROCESS)

    def reached(when: str, *seen: object) -> None:
        if when == step.when and step.counts(*seen) and next(passes) >= spared and not struck.exists():
            struck.touch()
            action()

    def sabotaged(*arguments: object, **options: object) -> object:
        reached("before", *arguments)
        result = original(*arguments, **options)
        reached("after", result)
        return result

    setattr(owner, name, sabotaged)


def main(fault: str, program: str, *arguments: str) -> None:
    match fault.split(":"):
        case ["none"]:
            pass
        case ["clock", seconds]:
            import time_machine

            time_machine.travel(time.time() + int(seconds)).start()
        case [action, step, spared]:
            plant(ACTIONS[action], STEPS[step], int(spared))
        case _:
            raise SystemExit(f"There is no fault {fault}.")
    sys.argv = [program, *arguments]
    runpy.run_path(program, run_name="__main__")


if __name__ == "__main__":
    main(*sys.argv[1:])
