"""Staggered connecting, as in RFC 8305.

Written out, because asyncio and aiohappyeyeballs race only sockets that they dial themselves, and never a tunnel.
"""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from ...protocol.outcomes import OUR_FAULT, AttemptFailed
from .failures import Unreachable

_STAGGER = 0.25


class Dialled(NamedTuple):
    address: str
    socket: socket.socket
    deadline: float | None  # on the event loop's clock, for what is left of connecting


async def first_to_answer(addresses: Sequence[str], dial: Callable[[str], Awaitable[Dialled]]) -> Dialled:
    """Dials the next address a quarter of a second after the one before, or as soon as one has failed."""
    if len(addresses) == 1:
        return await dial(addresses[0])
    untried = list(reversed(addresses))
    running: set[asyncio.Future[Dialled]] = set()
    failed: list[AttemptFailed] = []
    try:
        while untried or running:
            if untried:
                running.add(asyncio.ensure_future(dial(untried.pop())))
            pause = _STAGGER if untried else None
            done, _ = await asyncio.wait(running, timeout=pause, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                running.remove(task)
                try:
                    return task.result()
                except AttemptFailed as failure:
                    failed.append(failure)
        raise min(failed, key=_telling_first)
    finally:
        for task in running:
            task.cancel()
            task.add_done_callback(_close_if_open)


def _telling_first(failure: AttemptFailed) -> tuple[bool, bool]:
    # An address family that this machine has no route for says least. A proxy may likewise refuse one family only.
    return isinstance(failure, Unreachable), failure.code in OUR_FAULT


def _close_if_open(task: asyncio.Future[Dialled]) -> None:
    if not task.cancelled() and not task.exception():
        task.result().socket.close()
