"""Runs the manual's way out of a full disk."""

import contextlib
import os
import secrets
from datetime import UTC, datetime, timedelta

import pytest
import webtest
from sqlalchemy import func, select

from tests.end_to_end.operations.test_restoring import run_from_manual
from tests.support.store import Clock, migrated, settings_with
from webhooks_admin.db.models import Message
from webhooks_admin.errors import Unavailable
from webhooks_admin.publishing import publisher
from webhooks_admin.runtime import open_runtime
from webhooks_admin.web import make_app


def opened(installation):
    settings = migrated(settings_with(**installation.settings))
    return contextlib.closing(open_runtime(settings, Clock(datetime.now(UTC) - timedelta(days=10))))


def publish(runtime):
    payload = b'"%s"' % secrets.token_urlsafe(500_000).encode()  # It is random, so compression cannot shrink it.
    with runtime.store.write() as tx:
        publisher.publish_batch(tx, [publisher.NewMessage("acme", "large", payload)])


def check_the_way_out(installation, accepted, postgres, spare):
    file = installation.settings["data_dir"] / "webhooks.db"

    run_from_manual("Shrink", installation, postgres, spare)

    assert file.stat().st_size < 1 << 20
    with opened(installation) as runtime:
        webtest.TestApp(make_app(runtime)).get("/readyz", status=200)
        publish(runtime)
        with runtime.store.read() as tx:
            assert tx.execute(
                select(func.count(), func.count().filter(~Message.payload_pruned)).select_from(Message)
            ).one() == (accepted + 1, 1)


def test_the_manuals_lines_shrink_the_file_and_keep_the_history(install, postgres, tmp_path):
    installation = install(secret_key=None)
    with opened(installation) as runtime:
        for _ in range(5):
            publish(runtime)
    check_the_way_out(installation, 5, postgres, tmp_path / "spare")


@pytest.mark.chaos  # Mounting takes root.
def test_they_work_on_a_file_system_without_a_free_byte(small_disk, install, postgres, tmp_path):
    installation, accepted = install(data_dir=small_disk / "data", secret_key=None), 0
    with opened(installation) as runtime:
        app = webtest.TestApp(make_app(runtime))
        assert "MiB are free" in installation.cli("doctor", check=False).stdout
        with contextlib.suppress(Unavailable):
            while True:
                publish(runtime)
                accepted += 1
        app.get("/readyz", status=503)
    with contextlib.suppress(OSError), (small_disk / "another program's log").open("wb", buffering=0) as log:
        while True:
            log.write(bytes(4096))
    assert not os.statvfs(small_disk).f_bavail
    refused = installation.cli("prune", check=False, env={"WEBHOOKS_PAYLOAD_RETENTION": "7d"})
    assert (refused.returncode, "A full disk" in refused.stderr) == (1, True), refused.stderr

    check_the_way_out(installation, accepted, postgres, tmp_path / "spare")
