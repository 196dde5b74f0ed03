"""The `import` command, which creates and updates endpoints from a file."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

import click

from ..db.store import Store
from ..endpoints.importing import importer
from ..endpoints.importing.files import read_rows
from ..errors import Refused
from ..process import shorten_collector_pauses
from ..values.statuses import EndpointKind
from .common import Command, actor, counted, note, opened_runtime, printable
from .progress import showing_progress

_MAX_FAULTS_SHOWN = 20
_REPEAT = "The rows imported so far are kept; run the same command again to finish."
_NO_TOKENS = (
    "The new pull endpoints have no pull tokens yet. Make each on its page, or with the API's rotate-pull-token."
)


@click.command("import", cls=Command)
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@click.option("--dry-run", is_flag=True, help="Check the file and count the changes, without making them.")
@click.option("--json", "as_json", is_flag=True, help="Print the counts as JSON.")
def import_endpoints(file: Path, dry_run: bool, as_json: bool) -> None:
    """Create and update endpoints from a .jsonl or .csv file.

    Each row has a tenant and the fields of an endpoint. A row is matched to an existing endpoint by its uid, or by its
    URL if it has no uid. Every row is checked before any is written, and it is safe to import a file again.
    """
    shorten_collector_pauses()
    if not (entries := list(read_rows(file))):
        raise Refused(f"{file} holds no endpoints.")
    with opened_runtime() as runtime:
        with _counting(len(entries), "checked") as progress:
            plan = importer.plan(runtime.store, entries, progress)
        _refuse_faults(plan)
        counts = plan.counts if dry_run else _write(runtime.store, plan)
    if not dry_run and any(draft.kind == EndpointKind.PULL for _, draft in plan.new):
        note(_NO_TOKENS)
    if as_json:
        click.echo(json.dumps(counts))
    else:
        create, update, leave = ("Would create", "update", "leave") if dry_run else ("Created", "updated", "left")
        made = counted(counts["created"], "endpoint")
        click.echo(f"{create} {made}, {update} {counts['updated']:,} and {leave} {counts['unchanged']:,} unchanged.")


def _refuse_faults(plan: importer.Plan) -> None:
    for fault in plan.faults[:_MAX_FAULTS_SHOWN]:
        note(f"Line {fault.line}, {printable(fault.detail)}")
    if plan.faults:
        shown = f" (the first {_MAX_FAULTS_SHOWN} are above)" if len(plan.faults) > _MAX_FAULTS_SHOWN else ""
        raise Refused(f"{counted(len(plan.faults), 'line is', 'lines are')} wrong{shown}, so nothing was imported.")


def _write(store: Store, plan: importer.Plan) -> dict[str, int]:
    if not (total := len(plan.new) + len(plan.changes)):
        return plan.counts
    try:
        with _counting(total, "written") as progress:
            return importer.apply(store, actor(), plan, progress)
    except Refused as refusal:
        raise Refused(f"The import stopped. {refusal.detail}", hint=_REPEAT) from None
    except KeyboardInterrupt:
        note(_REPEAT)
        raise


@contextlib.contextmanager
def _counting(total: int, words: str) -> Iterator[importer.Progress]:
    with showing_progress(total) as report:
        done = 0

        def advance(rows: int) -> None:
            nonlocal done
            done += rows
            report(done, words)

        yield advance
