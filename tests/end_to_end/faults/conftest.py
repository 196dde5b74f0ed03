import contextlib
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.end_to_end.faults.tools.rig import ENDPOINTS_PER_MESSAGE, SETTINGS, Rig
from tests.end_to_end.faults.tools.traffic import Endpoints, PatientApi, Producers
from tests.support.fixtures import or_skip
from tests.support.network.relay import Relay
from tests.support.servers import Postgres, Redis


@pytest.fixture(autouse=True)
def linux_only():
    if sys.platform != "linux":
        pytest.skip("The fault tests change the limits of running processes, which only Linux allows.")


@pytest.fixture
def make_rig(install, receiver):
    """`backend` may also be "postgresql-queue": PostgreSQL as the database and as the queue, with no Redis."""
    with contextlib.ExitStack() as servers:

        def make(backend: str, *, seed: int = 1, batch: int = 3, disk=None, relayed: bool = False, **more) -> Rig:
            settings, postgres, redis = SETTINGS | more, None, None
            if backend != "sqlite":
                postgres = servers.enter_context(or_skip(lambda: Postgres(parent=disk)))
                settings["database_url"] = settings["queue_url"] = postgres.new_database()
            elif disk:
                settings["data_dir"] = disk / "data"
            if backend == "postgresql":
                redis = servers.enter_context(or_skip(Redis))
                settings["queue_url"] = redis.new_database()
            relays = {}
            if relayed and postgres:
                for name, server in (("database_url", postgres), ("queue_url", redis or postgres)):
                    relays[name] = servers.enter_context(Relay(server.port))
                    settings[name] = relays[name].in_front_of(settings[name])
            installation = install(**settings).start(workers=0)
            api = servers.enter_context(PatientApi(installation.url, installation.api_key))
            endpoints = Endpoints(api, receiver, ENDPOINTS_PER_MESSAGE)
            producers = Producers(installation.api, endpoints.for_new_event_type(), batch)
            worker = installation.start_worker()
            return Rig(
                installation, api, postgres, redis, endpoints, producers, worker, random.Random(seed), servers, relays
            )

        yield make


@pytest.fixture
def small_disk():
    with tempfile.TemporaryDirectory(prefix="webhooks-disk-") as directory:
        if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256m", "tmpfs", directory]).returncode:
            pytest.skip("Mounting a small file system takes root.")
        yield Path(directory)
        subprocess.run(["umount", "--lazy", directory], check=True)
