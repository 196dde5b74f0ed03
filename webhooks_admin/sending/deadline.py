"""The limit on one attempt's time."""

import asyncio


class Deadline:
    """`asyncio.timeout` for a plain `with`. Every attempt needs one, and this takes less than half the CPU."""

    __slots__ = ("_passed", "_task", "_timer")

    def __init__(self, seconds: float) -> None:
        task = asyncio.current_task()
        assert task
        self._task, self._passed = task, False
        self._timer = task.get_loop().call_later(seconds, self._strike)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._timer.cancel()
        # If somebody else has cancelled the task too, it stays cancelled.
        if self._passed and not self._task.uncancel() and kind is asyncio.CancelledError:
            raise TimeoutError

    def _strike(self) -> None:
        self._passed = True
        self._task.cancel()
