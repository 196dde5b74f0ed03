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
from .race.options import PRODUCTS, REPLIES, ROWS, RaceOptions
from .releases import LAST_RELEASE

BOTH: tuple[Backend, ...] = ("postgresql", "sqlite")
POSTGRESQL: tuple[Backend, ...] = ("postgresql",)

# Each is a module under `scenarios/`, with the backends that it runs on unless --backend names others.
SCENARIOS = {
    "race": POSTGRESQL,
    "latency": BOTH,
    "cost": BOTH,
    "singles": BOTH,
    "remote": POSTGRESQL,
    "snapshot": BOTH,
    "retention": BOTH,
    "drain": BOTH,
    "fanout": POSTGRESQL,
    "steady": POSTGRESQL,
    "hanging": POSTGRESQL,
    "neighbours": BOTH,
    "costly_routes": BOTH,
    "erasure": BOTH,
    "freezing": BOTH,
    "plans": BOTH,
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
    "pulling": BOTH,
    "shaping": BOTH,
    "certificates": BOTH,
    "importing": BOTH,
    "tags": BOTH,
    "upgrade": BOTH,
    "age": BOTH,
}
# These take an hour on each backend, so they run only when they are named.
LONG = {"age"}


def _scenario(name: str) -> ModuleType:
    (file,) = Path(__file__).with_name("scenarios").rglob(f"{name}.py")
    parts = file.with_suffix("").relative_to(Path(__file__).parent).parts
    return importlib.import_module("." + ".".join(parts), __package__)


PROGRAM = click.Path(exists=True, dir_okay=False, executable=True, resolve_path=True, path_type=Path)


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
    help="The commit of this checkout's history that latency, cost, remote and plans compare with.",
)
@click.option("--svix", type=PROGRAM, help="For race: the program svix-server. Without it, Svix is skipped.")
@click.option(
    "--outpost",
    type=PROGRAM,
    help="For race: the program outpost, with outpost-server in the same folder. Without it, Outpost is skipped.",
)
@click.option("--row", "rows", multiple=True, type=click.Choice(list(ROWS)), help="For race: measure only these rows.")
@click.option(
    "--seconds",
    type=click.IntRange(min=1),
    default=RaceOptions.seconds,
    show_default=True,
    help="For race: how long a rate must be sustained.",
)
@click.option(
    "--figures",
    type=click.Path(dir_okay=False, path_type=Path),
    help="For race: append each measurement to this JSON Lines file, and skip those that the file already has.",
)
@click.option("--tune", is_flag=True, help="For race: only compare each product's concurrency settings.")
@click.option(
    "--concurrency",
    multiple=True,
    type=(click.Choice(PRODUCTS), click.Choice(REPLIES), int, int),
    metavar="PRODUCT REPLIES N N",
    help="For race: use this setting where the replies are instant, slow or hanging. The numbers are web processes and "
    "workers for webhooks-admin, tasks and database connections for svix, and deliveries and log writes for outpost.",
)
def main(
    names: tuple[str, ...],
    repeat: int | None,
    backends: tuple[Backend, ...],
    quick: bool,
    against: str,
    svix: Path | None,
    outpost: Path | None,
    rows: tuple[str, ...],
    seconds: int,
    figures: Path | None,
    tune: bool,
    concurrency: tuple[tuple[str, str, int, int], ...],
) -> None:
    """Run the scenarios, or those named, and print the figures as Markdown.

    Each NAME is that of a module under benchmarks/scenarios. A wrong name is answered with the list of them all.
    The exit status is 1 if a scenario could not finish its work. A missed target is only reported.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped then too
    rounds, start = repeat or (1 if quick else 3), time.monotonic()
    programs = {name: path for name, path in (("svix", svix), ("outpost", outpost)) if path}
    settings = {(product, replies): (first, second) for product, replies, first, second in concurrency}
    race = RaceOptions(programs, rows, settings, seconds, figures, tune)
    findings = report.Findings()
    names = names or tuple(name for name in SCENARIOS if name not in LONG)
    runs = [(name, backend) for name in names for backend in backends or SCENARIOS[name]]
    unfinished = runs[:]
    # An interrupted run still prints what it has.
    with contextlib.suppress(KeyboardInterrupt), tempfile.TemporaryDirectory(prefix="webhooks-bench-") as directory:
        for name, backend in runs:
            say(f"{name} on {backend}")
            began = time.monotonic()
            try:
                # New servers each time, so that none is still writing out what the last scenario left.
                with Lab(Path(directory), backend, repeat=rounds, quick=quick, against=against, race=race) as lab:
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
