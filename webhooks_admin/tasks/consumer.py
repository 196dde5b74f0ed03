"""Adapts Huey's stock `huey_consumer` so that it needs no flags, and runs one `Sender` in each of its processes."""

import logging
import multiprocessing
import os
import signal
import threading
import time
from datetime import datetime
from typing import Any

from huey.api import Task
from huey.consumer import Consumer, ConsumerStopped, Scheduler
from huey.consumer_options import ConsumerConfig

from ..db.store import Store
from ..engine.sender import Progress, Sender
from ..process import allow_every_file
from .background import BackgroundTasks
from .job_queue import WAKE_UP, Queue
from .settings_watch import SettingsWatch
from .storage import PlainHuey
from .watchdog import LOOP_PATIENCE, SERVER_PATIENCE, Watchdog

log = logging.getLogger(__name__)

POLL_INTERVAL = 0.01  # Seconds. Only a queue in SQLite is polled; the others can block until a job comes.
_PAUSE_AFTER_ERROR = 0.5


class _Scheduler(Scheduler):
    def enqueue_periodic_tasks(self, now: datetime | None) -> None:
        for task in self.huey.read_periodic(now):
            self.huey.queue.put(task)  # If the queue is down, this runs the task in this process.


class _Consumer(Consumer):
    scheduler_class = _Scheduler
    _restart: bool

    def _create_process(self, process: Any, name: str) -> Any:
        if watchdog := self.huey.watchdog:
            longest_sleep = max(self.max_delay, self.scheduler_interval)
            report, loop = watchdog.watch(name, SERVER_PATIENCE + longest_sleep), process.loop

            def report_and_loop() -> None:
                report()
                loop()

            process.loop = report_and_loop
        return super()._create_process(process, name)

    def stop(self, graceful: bool = False) -> None:
        self.huey.expect_stop()
        super().stop(graceful)

    def loop(self, health_check_ts: float | None = None) -> Any:
        try:
            return super().loop(health_check_ts)
        except ConsumerStopped:
            if self._signum is None:  # Without a signal, the sender asked to stop because its settings changed.
                self.stop(graceful=True)
                self._restart = self._signum in (None, signal.SIGHUP)
            raise

    def _handle_signal(self, signum: int, frame: object) -> None:
        # Every signal stops the worker gracefully, even a second one, because Ctrl-C can arrive twice: from the
        # terminal and from a supervisor. The wait is never longer than a claim lasts.
        self._signum, self._restart, self._graceful = signum, signum == signal.SIGHUP, True


class WorkerHuey(PlainHuey):
    """The Huey instance that `huey_consumer` loads.

    The consumer's own threads only pass dispatch tokens to the sender. Every other task runs on a background thread, so
    that it never delays a delivery.
    """

    def __init__(self, store: Store) -> None:
        super().__init__(store.settings.queue)
        self._store = store
        self._stop_flag: Any = threading.Event()
        self._consumer_pid = os.getpid()
        self._sender: Sender | None = None
        self._settings_watch = SettingsWatch(store)
        self.watchdog: Watchdog | None = None  # It is set only if a probe asks it.
        self._progress: dict[str, Progress] = {}  # By the name of the sender's process.
        self._users = 0
        self._lock = threading.Lock()
        self._background = BackgroundTasks(self._execute_or_hand_back)
        self.queue = Queue(store, self)
        self.queue.run_here = self._execute_unless_stopping
        self.queue.is_stopping = lambda: self._stop_flag.is_set()
        # These hooks run in each Huey worker, after any fork. The thread workers of a process share one sender.
        self.on_startup("sender")(self._join)
        self.on_shutdown("sender")(self._leave)

    def create_consumer(self, **options: Any) -> Consumer:
        stock = ConsumerConfig()
        for name in ("initial_delay", "max_delay"):
            if options.get(name, getattr(stock, name)) == getattr(stock, name):
                options[name] = POLL_INTERVAL
        _adopt_logging()
        allow_every_file()
        self._store.close()  # Process workers must not inherit the database connections.
        consumer = _Consumer(self, **options)
        self._stop_flag = consumer.stop_flag
        if self.watchdog:
            forks = consumer.environment.forks
            for process in (
                [one for _, one in consumer.worker_threads] if forks else [multiprocessing.current_process()]
            ):
                self._progress[process.name] = Progress(
                    database=self.watchdog.watch(f"{process.name} sender-database", SERVER_PATIENCE),
                    poll=self.watchdog.watch(f"{process.name} sender-poll", SERVER_PATIENCE),
                    network=self.watchdog.watch(f"{process.name} sender-network", LOOP_PATIENCE),
                )
        return consumer

    def expect_stop(self) -> None:
        if self.watchdog:
            self.watchdog.expect_stop(self._store.settings.longest_claim.total_seconds() + SERVER_PATIENCE)

    def _get_timestamp(self) -> datetime:
        return self._store.clock()  # The times of delayed jobs were set by this clock.

    def dequeue(self) -> Any:
        if self._consumer_pid not in (os.getpid(), os.getppid()):
            self._stop_flag.set()  # This process worker's parent was killed, so nothing else would stop it.
        try:  # This is tried during an outage too, because a full queue recovers only if it is emptied.
            data, _ = self.storage.reserve()
        except Exception as error:
            self.queue.report(error)
            time.sleep(_PAUSE_AFTER_ERROR)
            return None
        return None if data is None else self.deserialize_task(data)

    def read_schedule(self, timestamp: Any = None) -> list[Any]:
        try:
            due = super().read_schedule(timestamp)
        except Exception as error:
            self.queue.report(error)
            return []
        # During an outage the due jobs are dropped. The sender's poll finds their deliveries.
        return [] if self.queue.is_down else due

    def execute(self, task: Task, timestamp: datetime | None = None) -> None:
        if task.name == WAKE_UP:
            super().execute(task, timestamp)
        else:
            self._background.submit(task)

    def _should_stop(self) -> bool:
        if not self._stop_flag.is_set() and self._settings_watch.is_out_of_date():
            log.info("The installation's settings have changed. This worker finishes its attempts, and starts again.")
            self._stop_flag.set()
        return bool(self._stop_flag.is_set())

    def _execute_or_hand_back(self, task: Task) -> None:
        if self._stop_flag.is_set():
            self.queue.put(task)
        else:
            super().execute(task)

    def _execute_unless_stopping(self, task: Task) -> None:
        if not self._stop_flag.is_set():  # Otherwise the task is dropped, and the sweep queues it again.
            self.execute(task)

    def _join(self) -> None:
        """Start the process's sender when its first Huey worker starts."""
        with self._lock:
            self._users += 1
            if self._sender is None:
                if threading.current_thread() is threading.main_thread():
                    # This is a process worker. It ignores signals, which would interrupt a task; its parent stops it.
                    signal.signal(signal.SIGTERM, signal.SIG_IGN)
                    signal.signal(signal.SIGINT, signal.SIG_IGN)
                try:
                    progress = self._progress.get(multiprocessing.current_process().name)
                    self._sender = Sender(self._store, _die, should_stop=self._should_stop, progress=progress)
                    self._sender.start()
                except Exception:
                    # Huey would ignore the exception and run on as a worker that sends nothing.
                    log.critical("The sender could not start.", exc_info=True)
                    _die()
                    raise
                self.queue.on_tokens = self._sender.submit

    def _leave(self) -> None:
        """Stop the process's sender when its last Huey worker stops."""
        with self._lock:
            self._users -= 1
            if self._sender and not self._users:
                self._sender.stop()
                self._background.finish()
                self._sender = None


def _die() -> None:
    logging.shutdown()
    os._exit(1)


def _adopt_logging() -> None:
    """Send Huey's log lines to this service's log, in its format, but without the two lines for every job."""
    huey_log, root = logging.getLogger("huey"), logging.getLogger()
    for handler in list(huey_log.handlers):
        huey_log.removeHandler(handler)
        if isinstance(handler, logging.FileHandler) and root.handlers:  # --logfile
            handler.setFormatter(root.handlers[0].formatter)
            root.handlers = [handler]
    if huey_log.level == logging.INFO:
        huey_log.setLevel(logging.WARNING)
        logging.getLogger("huey.consumer").setLevel(root.level)
        logging.getLogger("huey.consumer.Scheduler").setLevel(logging.WARNING)
