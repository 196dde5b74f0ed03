"""Runs the manual's own backup and restore commands."""

import contextlib
import os
import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from standardwebhooks import Webhook

from tests.support.api import Api
from tests.support.installation import CHECKOUT, PROGRAMS
from tests.support.network.receiver import Receiver, hang, respond
from tests.support.waiting import wait_for

# A short timeout, since a claim lasts 20 s longer; and a backup counts as old after a second.
SETTINGS = {"total_timeout": 2, "retry_schedule": 1, "max_attempts": 1000, "requeue_after": 1}


def run_from_manual(title, installation, postgres, backup):
    manual = (CHECKOUT / "docs/operations.md").read_text()
    (block,) = re.findall(f"```sh\n(# {title}.*?)```", manual, re.DOTALL)
    variables = {
        "PATH": os.pathsep.join(map(str, (PROGRAMS, postgres.programs, os.environ["PATH"]))),
        "BACKUP": str(backup),
        "DATA_DIR": str(installation.settings["data_dir"]),
        "DATABASE_URL": installation.settings.get("database_url", ""),
    }
    done = subprocess.run(["sh", "-c", block], env=installation.environment(variables), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@contextlib.contextmanager
def publishing(api):
    accepted, stop = [], threading.Event()

    def publish():
        while not stop.wait(0.1):
            accepted.extend(message["id"] for message in api.publish_many(10, {"amount": 1.5}))

    with ThreadPoolExecutor(1) as pool:
        publisher = pool.submit(publish)
        try:
            yield accepted
        finally:
            stop.set()
        publisher.result()


def back_up_and_restore(database, live, restored, postgres, backup):
    with Receiver() as receiver:
        live.start()
        live.api.create_endpoint(receiver.url("/healthy"))
        stuck = live.api.create_endpoint(receiver.script("/stuck", hang))
        with publishing(live.api) as accepted:
            receiver.wait_for(100, "/healthy")
            before_the_backup = set(accepted)
            run_from_manual(f"Back up {database}", live, postgres, backup)
            wait_for(lambda: len(accepted) > len(before_the_backup), "publishing to go on")
        claims_end = time.monotonic() + SETTINGS["total_timeout"] + 20
        live.close()

        receiver.script("/stuck", respond())
        sent_by_the_old = len(receiver.received("/stuck"))
        run_from_manual(f"Restore {database}", restored, postgres, backup)
        restored.start_worker(wait=False)
        restored.start_web()
        with Api(restored.url, live.api_key) as api:

            def finished():
                if time.monotonic() > claims_end:
                    restored.cli("retry")  # in place of waiting for the next minute's sweep
                return len(api.deliveries(status="succeeded")) == total

            total = len(api.deliveries())
            wait_for(finished, f"the backlog on {database}", timeout=240, every=2)
            messages = api.every("/tenants/acme/messages")
            lost_claims = re.search(r'outcome="worker_lost"} (\d+)', api.get(f"{restored.url}/metrics").text)[1]

        kept = {message["id"] for message in messages}
        assert before_the_backup <= kept <= set(accepted)
        assert {tuple(one["status"] for one in message["deliveries"]) for message in messages} == {("succeeded",) * 2}
        assert kept <= {request.headers["webhook-id"] for request in receiver.received("/healthy")}
        resent = receiver.received("/stuck")[sent_by_the_old:]
        assert kept <= {request.headers["webhook-id"] for request in resent}
        assert all(Webhook(stuck["secret"]).verify(one.body, one.headers) == {"amount": 1.5} for one in resent)
        return f"{len(kept)} messages restored, {lost_claims} deliveries caught in flight"


def test_a_backup_taken_under_load_restores_on_both_databases_and_finishes_its_backlog(install, postgres, tmp_path):
    pairs = {
        "SQLite": [install("sqlite", secret_key=None, **SETTINGS) for _ in range(2)],
        "PostgreSQL": [install("postgresql", **SETTINGS) for _ in range(2)],
    }
    # Side by side, since each spends most of its time waiting for the backed-up claims to expire.
    with ThreadPoolExecutor(2) as pool:
        runs = {
            name: pool.submit(back_up_and_restore, name, *pair, postgres, tmp_path / f"backup of {name}")
            for name, pair in pairs.items()
        }
    print({name: run.result() for name, run in runs.items()})
