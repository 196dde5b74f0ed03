"""Checks payloads against filters, and moves a long check to a helper process, which runs this module as its program.

In the caller's own process, a long check would hold the GIL and slow the threads that commit for other tenants.
"""

import threading
from collections.abc import Iterator, Sequence
from itertools import accumulate
from weakref import WeakValueDictionary

from ..errors import Unavailable
from ..helper_processes import Helpers, serve
from ..request_slots import release_request_slot
from . import filters

_MAX_STEPS_HERE = 20_000  # a few milliseconds

Checks = Sequence[tuple[bytes, Sequence[str]]]

_helpers = Helpers(__name__)
_by_tenant: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()


def matching(checks: Checks, tenant: str | None = None) -> list[set[str]]:
    """Return, for each pair of a payload and its filters, the filters that the payload matches.

    Pass the filters' `tenant` only outside a transaction. That tenant's long checks then run one at a time, and a web
    request gives up its request slot while it waits for its check.
    """
    if all(steps <= _MAX_STEPS_HERE for steps in accumulate(filters.max_steps(*check) for check in checks)):
        return filters.matching(checks)
    if tenant is None:
        return _in_a_helper(checks)
    with release_request_slot(), _by_tenant.setdefault(tenant, threading.Semaphore()):
        return _in_a_helper(checks)


def _in_a_helper(checks: Checks) -> list[set[str]]:
    try:
        with _helpers.borrow() as helper:
            return helper.ask(checks)
    except (EOFError, OSError):
        raise Unavailable("The process that checks payloads against filters failed, or took too long.") from None


def _answer(checks: Checks) -> Iterator[list[set[str]]]:
    yield filters.matching(checks)


if __name__ == "__main__":
    serve(_answer)
