"""Waiting on a condition, never on the clock."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_for(probe: Callable[[], T | None], what: str = "a condition", timeout: float = 60, every: float = 0.05) -> T:
    """Call `probe` until its answer is true, and return that answer."""
    deadline = time.monotonic() + timeout
    while not (answer := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout:g} s for {what}; the last answer was {answer!r}.")
        time.sleep(every)
    return answer
