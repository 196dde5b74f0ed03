"""Forks the web processes, replaces any that dies, and stops them all on a signal."""

import logging
import multiprocessing
import os
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess

from ...process import stop_requests

log = logging.getLogger(__name__)

# In seconds.
_CHECK_EVERY = 0.2
_KILL_AFTER = 35  # a stopping process gives its requests 30 s


def run_in_processes(work: Callable[[int, Callable[[], bool]], None], count: int, on_stop: Callable[[], None]) -> None:
    """Keep `count` forked processes running `work` until this process gets a signal to stop.

    `work` must return when either of its arguments tells it to. The first is a pipe that becomes readable when this
    process stops or is killed. The second returns True once the forked process has had a signal itself.
    """
    stop_pipe, keep_running = os.pipe()

    def run_child() -> None:
        os.close(keep_running)
        status = 0
        try:
            work(stop_pipe, should_stop)
        except BaseException:
            log.exception("A web process failed.")
            status = 1
        logging.shutdown()
        os._exit(status)  # an ordinary exit would wait for every thread

    def fork() -> BaseProcess:
        child = multiprocessing.get_context("fork").Process(target=run_child)
        child.start()
        return child

    children: list[BaseProcess] = []
    with stop_requests() as should_stop:
        try:
            while not should_stop():
                for child in [child for child in children if not child.is_alive()]:
                    log.warning("The web process %s ended with status %s, and is replaced.", child.pid, child.exitcode)
                    children.remove(child)
                children += [fork() for _ in range(count - len(children))]
                time.sleep(_CHECK_EVERY)
        finally:
            on_stop()
            os.close(keep_running)
            os.close(stop_pipe)
            deadline = time.monotonic() + _KILL_AFTER
            for child in children:
                child.join(max(deadline - time.monotonic(), 0))
                child.kill()
                child.join()
