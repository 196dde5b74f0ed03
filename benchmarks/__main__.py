import contextlib
import importlib
import signal
import tempfile
import time
import traceback
from pathlib import Path
from types import ModuleType

import click

from . import report
from .lab import Backend, Lab, say
from .releases import LAST_RELEASE

BOTH: tuple[Backend, ...] = ("postgresql", "sqlite")
POSTGRESQL: tuple[Backend, ...] = ("postgresql",)

# Each is a module under `scenarios/`, with the backends that it runs on unless --backend names others.
SCENARIOS = {
    "latency": BOTH,
    "cost": BOTH,
    "remote": POSTGRESQL,
    "snapshot": BOTH,
    "retention": BOTH,
    "drain": BOTH,
    "peers": POSTGRESQL,
    "journey": POSTGRESQL,
    "fanout": POSTGRESQL,
    "steady": POSTGRESQL,
    "hanging": POSTGRESQL,
    "neighbours": BOTH,
    "erasure": BOTH,
    "sharing": BOTH,
    "distance": POSTGRESQL,
    "idle": BOTH,
    "publish": BOTH,
    "backlog": POSTGRESQL,
    "history": POSTGRESQL,
    "endpoints": BOTH,
    "redelivery": POSTGRESQL,
    "recovery": POSTGRESQL,
    "order": BOTH,
    "shaping": BOTH,
    "importing": BOTH,
    "tags": BOTH,
    "upgrade": BOTH,
}


def _scenario(name: str) -> ModuleType:
    (file,) = Path(__file__).with_name("scenarios").rglob(f"{name}.py")
    parts = file.with_suffix("").relative_to(Path(__file__).parent).parts
    return importlib.import_module("." + ".".join(parts), __package__)


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("names", nargs=-1, metavar="[NAME]...", type=click.Choice(list(SCENARIOS), case_sensitive=False))
@click.option("--repeat", type=click.IntRange(min=1), help="Rounds of each comparison.  [default: 3; 1 with --quick]")
@click.option(
    "--backend",
    "backends",
    multiple=True,
    type=click.Choice(BOTH, case_sensitive=False),
    help="Run every scenario on this one. May be given twice.",
)
@click.option("--quick", is_flag=True, help="Tiny sizes, to show that the scenarios work. The figures mean nothing.")
@click.option(
    "--against",
    default=LAST_RELEASE,
    show_default=True,
    metavar="COMMIT",
    help="The commit of this checkout's history that latency, cost and remote compare with.",
)
@click.option(
    "--peers",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="Keep the peers' virtual environment in this folder, for later runs.",
)
def main(
    names: tuple[str, ...],
    repeat: int | None,
    backends: tuple[Backend, ...],
    quick: bool,
    against: str,
    peers: Path | None,
) -> None:
    """Run the scenarios, or those named, and print the figures as Markdown.

    NAME is one of latency, cost, remote, snapshot, retention, drain, peers, journey, fanout, steady, hanging,
    neighbours, erasure, sharing, distance, idle, publish, backlog, history, endpoints, redelivery, recovery, order,
    shaping, importing, tags and upgrade.
    The exit status is 1 if a scenario could not finish its work. A missed target is only reported.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped then too
    rounds, start = repeat or (1 if quick else 3), time.monotonic()
    findings = report.Findings()
    runs = [(name, backend) for name in names or SCENARIOS for backend in backends or SCENARIOS[name]]
    unfinished = runs[:]
    # An interrupted run still prints what it has.
    with contextlib.suppress(KeyboardInterrupt), tempfile.TemporaryDirectory(prefix="webhooks-bench-") as directory:
        for name, backend in runs:
            say(f"{name} on {backend}")
            began = time.monotonic()
            try:
                # New servers each time, so that none is still writing out what the last scenario left.
                with Lab(Path(directory), backend, repeat=rounds, quick=quick, against=against, peers=peers) as lab:
                    found = _scenario(name).run(lab)
            except Exception:
                say(traceback.format_exc())
            else:
                say(f"{name} on {backend} took {time.monotonic() - began:.0f} s\n\n{found.tables()}\n")
                findings.add(found, backend)
                unfinished.remove((name, backend))

    sizes = "Quick sizes, whose figures mean nothing" if quick else f"Rounds: {rounds}"
    heading = f"{sizes}. {report.machine()}. The run took {(time.monotonic() - start) / 60:.1f} minutes."
    print(heading, findings.tables(), sep="\n\n")
    if unfinished:
        missing = ", ".join(f"{name} on {backend}" for name, backend in unfinished)
        raise click.ClickException(f"These did not finish and are missing above: {missing}.")


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
