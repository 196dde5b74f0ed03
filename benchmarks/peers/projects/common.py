"""What the two Django projects share. These files run in the peers' environment, which lacks this package."""

import os
import sys
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.core.management import call_command


def set_up(**own_settings: Any) -> None:
    url = urlsplit(os.environ["DATABASE_URL"])
    database = {
        "ENGINE": "django.db.backends.postgresql",
        "HOST": url.hostname,
        "PORT": url.port,
        "USER": url.username,
        "NAME": url.path.lstrip("/"),
        "CONN_MAX_AGE": None,
    }
    settings.configure(DATABASES={"default": database}, USE_TZ=True, **own_settings)
    django.setup()


def produce(add_endpoint: Callable[[int, str], None], publish: Callable[[int, str], None]) -> None:
    """Add the endpoints named in the arguments, then obey lines of `PAUSE ENDPOINT PAYLOAD` on stdin.

    An empty line is answered with `done`.
    """
    call_command("migrate", verbosity=0)
    for index, url in enumerate(sys.argv[1:]):
        add_endpoint(index, url)
    due = None
    for line in sys.stdin:
        if not line.strip():
            due = None
            print("done", flush=True)
            continue
        pause, endpoint, payload = line.strip().split(maxsplit=2)
        due = (due or time.monotonic()) + float(pause)
        time.sleep(max(0, due - time.monotonic()))
        publish(int(endpoint), payload)
