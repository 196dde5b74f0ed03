"""The `demo` command, which runs a temporary installation with its own receivers and traffic."""

import contextlib
import os
import tempfile

import click

from ...logs import configure_logging
from ...process import stop_requests
from ...runtime.listening import DEFAULT_LISTEN, open_listener, origin_of
from ...settings import parse_settings
from ..common import Command, actor, opened_runtime
from ..database import bring_up_to_date
from ..running.run import first_credentials
from ..running.supervisor import supervise
from .demo_customers import OUTAGE_MINUTES, RESTART_SECONDS, DemoCustomers
from .local_receiver import receiving

# These timings are short, so that retries, an open circuit breaker and a disabled endpoint all appear within the first
# minute.
_SETTINGS = {
    "WEBHOOKS_ALLOW_HTTP": "true",
    "WEBHOOKS_ALLOWED_NETWORKS": "127.0.0.1",
    "WEBHOOKS_MAX_ATTEMPTS": "5",
    "WEBHOOKS_RETRY_SCHEDULE": "2s, 4s, 8s, 25s",  # The retries last longer than the "healing" receiver's restart.
    "WEBHOOKS_BREAKER_AFTER": "5s",
    "WEBHOOKS_PROBE_INTERVAL": "2s",
    "WEBHOOKS_TOTAL_TIMEOUT": "3s",
    "WEBHOOKS_RATE_LIMIT_PER_MINUTE": "600",
    "WEBHOOKS_LOG_LEVEL": "error",
}


@click.command(cls=Command)
@click.option("--listen", metavar="HOST:PORT", default=DEFAULT_LISTEN, show_default=True)
def demo(listen: str) -> None:
    """Try the service in a temporary installation with sample traffic.

    The demo ignores your settings, does not touch your data, and removes its own data when it ends.
    """
    with contextlib.ExitStack() as cleanup:
        should_stop = cleanup.enter_context(stop_requests())
        listener = cleanup.enter_context(open_listener(listen))
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="webhooks-demo-"))
        # Drop the user's own settings, which could point the demo at a real database.
        environ = {name: value for name, value in os.environ.items() if not name.startswith("WEBHOOKS_")}
        environ |= {**_SETTINGS, "WEBHOOKS_DATA_DIR": folder}
        settings = parse_settings({}, environ)
        configure_logging(settings)
        bring_up_to_date(settings)
        store = cleanup.enter_context(opened_runtime(settings)).store

        customers, receivers = DemoCustomers(store), open_listener("127.0.0.1:0")
        cleanup.enter_context(receiving(receivers, customers.answer))
        with store.write(actor()) as tx:
            credentials = first_credentials(tx)
            customers.create_endpoints(tx, origin_of(receivers))
        click.echo(
            f"\n  Console   {origin_of(listener)}/\n{credentials}\n\n"
            "Five receivers on this machine get traffic: a healthy, a flaky, a slow, a healing and one that is down.\n"
            f"The healing one is away for {RESTART_SECONDS} seconds now and then: its circuit breaker opens, "
            "and its backlog goes out by itself when it is back.\n"
            f"The last is disabled within a minute and comes back after {OUTAGE_MINUTES} minutes: "
            "then test it, enable it and redeliver what it missed.\n"
            "Ctrl-C ends the demo and removes its data."
        )
        supervise(settings, listener, environ, should_stop, customers.publish_due_messages)
