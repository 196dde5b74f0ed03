"""The `erase` command, which removes a tenant."""

import sys
import time

import click

from .. import chunked
from ..db.store import Store
from ..errors import Refused, Unavailable
from ..retention import tenant_erasure
from .common import Command, actor, note, opened_runtime

_POLL, _LINE_EVERY = 0.25, 2  # seconds


@click.command(cls=Command)
@click.argument("tenant")
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
def erase(tenant: str, yes: bool) -> None:
    """Permanently remove a tenant and all its data.

    Workers do the erasing, so it continues if this command is interrupted. If no worker is running, this command does
    the work itself.
    """
    with opened_runtime() as runtime:
        store = runtime.store
        with store.read() as tx:
            tenant = tenant_erasure.check_erasable(tx, tenant)
        if not yes:
            _confirm(tenant)
        with store.write(actor()) as tx:
            erasure_id = tenant_erasure.start(tx, tenant).id
        note(f"Erasing {tenant}. Nothing more is sent for it, and its keys and links are ended.")
        try:
            _wait(store, tenant, erasure_id)
        except KeyboardInterrupt:
            raise Refused("The erasure is not finished. A worker will finish it, or run this command again.") from None
    click.echo(f"Erased the tenant {tenant}.")


def _confirm(tenant: str) -> None:
    if not sys.stdin.isatty():
        raise click.UsageError("There is no terminal to ask for confirmation; add --yes to erase without being asked.")
    note(f"This removes the endpoints, messages, history, keys and links of {tenant}. It cannot be undone.")
    if click.prompt("Type the tenant's id to go on", default="", show_default=False, err=True).strip() != tenant:
        raise Refused(f"That is not {tenant}, so nothing was erased.")


def _wait(store: Store, tenant: str, erasure_id: str) -> None:
    """Print the erasure's progress until it ends, and do its work here whenever no worker is running."""
    said_at, said = -float("inf"), ""
    job = chunked.Continue(chunked.Kind.ERASE, erasure_id)
    while True:
        try:
            with store.read() as tx:
                progress = tenant_erasure.progress(tx, tenant)
            if progress is None:
                return
            words = f"{progress.doing.capitalize()}."
            if progress.has_worker:
                time.sleep(_POLL)
            else:
                job = chunked.do_chunk(store, tenant_erasure.find_chunk, job) or job
        except Unavailable as outage:
            words = f"{outage} Waiting for it to come back."
            time.sleep(_POLL)
        if words != said and time.monotonic() > said_at + _LINE_EVERY:
            said_at, said = time.monotonic(), words
            note(words)
