"""Makes the stock `huey_consumer` right with no flags, and runs one sender in each of its processes."""

import logging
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
from ..engine.sender import Sender
from ..process import allow_every_file
from .background import BackgroundTasks
from .job_queue import WAKE_UP, Queue
from .settings_watch import SettingsWatch
from .storage import PlainHuey

log = logging.getLogger(__name__)

POLL_INTERVAL = 0.01  # on SQLite; the other storages block
_PAUSE_AFTER_ERROR = 0.5


class _Scheduler(Scheduler):
    def enqueue_periodic_tasks(self, now: datetime | None) -> None:
        for task in self.huey.read_periodic(now):
            self.huey.queue.put(task)  # which runs it here if the queue is down


class _Consumer(Consumer):
    scheduler_class = _Scheduler
    _restart: bool

    def loop(self, health_check_ts: float | None = None) -> Any:
        try:
            return super().loop(health_check_ts)
        except ConsumerStopped:
            if self._signum is None:  # so a sender has set the flag, because its settings are out of date
                self.stop(graceful=True)
                self._restart = self._signum in (None, signal.SIGHUP)
            raise

    def _handle_signal(self, signum: int, frame: object) -> None:
        # Every signal is graceful, a repeated one too: Ctrl-C reaches the whole process group and may be passed on
        # besides, and the wait is bounded by the claims' lifetime.
        self._signum, self._restart, self._graceful = signum, signum == signal.SIGHUP, True


class WorkerHuey(PlainHuey):
    """The Huey that `huey_consumer` is given. Its own threads take only wake-ups; other tasks run beside them."""

    def __init__(self, store: Store) -> None:
        super().__init__(store.settings.queue)
        self._store = store
        self._stop_flag: Any = threading.Event()
        self._consumer_pid = os.getpid()
        self._sender: Sender | None = None
        self._settings_watch = SettingsWatch(store)
        self._users = 0
        self._lock = threading.Lock()
        self._background = BackgroundTasks(self._execute_or_hand_back)
        self.queue = Queue(store, self)
        self.queue.run_here = self._execute_unless_stopping
        # These run in each worker, after any fork. Thread workers share one sender.
        self.on_startup("sender")(self._join)
        self.on_shutdown("sender")(self._leave)

    def create_consumer(self, **options: Any) -> Consumer:
        stock = ConsumerConfig()
        for name in ("initial_delay", "max_delay"):
            if options.get(name, getattr(stock, name)) == getattr(stock, name):
                options[name] = POLL_INTERVAL
        _adopt_logging()
        allow_every_file()
        self._store.close()  # process workers must not inherit connections
        consumer = _Consumer(self, **options)
        self._stop_flag = consumer.stop_flag
        return consumer

    def _get_timestamp(self) -> datetime:
        return self._store.clock()  # the one that jobs' times were set by

    def dequeue(self) -> Any:
        if self._consumer_pid not in (os.getpid(), os.getppid()):
            self._stop_flag.set()  # a process worker whose parent was killed, and that nobody else would stop
        try:  # during an outage too: a queue that is full recovers only if it is emptied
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
        # They could not be queued, and need not be: the sender's poll finds their deliveries.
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
        if not self._stop_flag.is_set():  # or else the sweep finds the work again
            self.execute(task)

    def _join(self) -> None:
        with self._lock:
            self._users += 1
            if self._sender is None:
                if threading.current_thread() is threading.main_thread():
                    # A process worker. Huey would let SIGTERM interrupt its task; its parent stops it instead.
                    signal.signal(signal.SIGTERM, signal.SIG_IGN)
                    signal.signal(signal.SIGINT, signal.SIG_IGN)
                try:
                    self._sender = Sender(self._store, _die, should_stop=self._should_stop)
                    self._sender.start()
                except Exception:
                    # Huey would go on without it.
                    log.critical("The sender could not start.", exc_info=True)
                    _die()
                    raise
                self.queue.on_tokens = self._sender.submit

    def _leave(self) -> None:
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
    """Huey's lines go where ours go, in our format, without its two lines for every job."""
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
