"""`huey_consumer webhooks_admin.worker.huey`. The only module that reads the settings when it is imported."""

from .db.store import Store
from .errors import Refused
from .logs import configure_logging
from .process import shorten_collector_pauses
from .runtime import subscribers
from .settings import load_settings, log_warnings
from .settings.profiles import log_kept_settings
from .tasks.consumer import WorkerHuey
from .tasks.settings_watch import wait_until_settings_are_known
from .tasks.watchdog import Watchdog
from .tracing.starting import start_tracing

__all__ = ["huey"]


def _make_huey() -> WorkerHuey:
    settings = load_settings()
    configure_logging(settings)
    log_warnings(settings)
    store = Store(settings)
    wait_until_settings_are_known(store)
    log_kept_settings(store.settings)
    instance = WorkerHuey(store)
    store.enqueue = instance.queue.enqueue
    instance.queue.registry = subscribers.connect(store)
    if store.announce:
        store.announce = background = subscribers.InBackground(store.announce)
        instance.on_shutdown("subscribers")(background.finish)
    if settings.worker_listen:
        from .runtime.worker_probe import start_probe

        instance.watchdog = Watchdog()
        start_probe(settings.worker_listen, instance.watchdog.problem)
    if tracer := start_tracing():
        store.tracer = tracer
        instance.on_shutdown("spans")(tracer.flush)
    shorten_collector_pauses()
    return instance


try:
    huey = _make_huey()
except Refused as refusal:
    raise SystemExit(f"Error: {refusal}") from None
