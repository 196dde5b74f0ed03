"""Shows the progress of a long job on stderr: as a bar on a terminal, and otherwise as lines of text."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from .common import note

Report = Callable[[int, str], None]  # It takes the number of items that are done, and a description.

_LINE_EVERY = 2  # seconds


def showing_progress(total: int) -> contextlib.AbstractContextManager[Report]:
    return _bar(total) if sys.stderr.isatty() else _lines(total)


@contextlib.contextmanager
def _bar(total: int) -> Iterator[Report]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True)) as progress:
        task = progress.add_task("", total=total)
        yield lambda done, words: progress.update(task, completed=done, description=words)


@contextlib.contextmanager
def _lines(total: int) -> Iterator[Report]:
    last_done, last_at = 0, -float("inf")

    def report(done: int, words: str) -> None:
        nonlocal last_done, last_at
        if done != last_done and time.monotonic() > last_at + _LINE_EVERY:
            last_done, last_at = done, time.monotonic()
            note(f"{done:,} of {max(total, done):,}: {words}")

    yield report
