import re
import sys
from datetime import timedelta

import pytest

from tests.support.engine import Engine, reply
from tests.support.installation import CHECKOUT
from webhooks_admin.protocol.outcomes import ErrorCode
from webhooks_admin.runtime import subscribers
from webhooks_admin.settings import load_settings

MANUAL = (CHECKOUT / "docs" / "delivery.md").read_text()


@pytest.mark.parametrize("backend", ["sqlite"])
def test_the_manuals_subscriber_works_as_printed(make_store, tmp_path, monkeypatch, caplog):
    ini, module = re.findall(r"```\w+\n(.*?)```", MANUAL.partition("## Events")[2], re.DOTALL)
    (tmp_path / "site.ini").write_text(ini)
    (tmp_path / "paging.py").write_text(module)
    monkeypatch.syspath_prepend(tmp_path)
    store = make_store(includes=" ".join(load_settings(tmp_path / "site.ini", {}).includes), max_attempts=2)
    subscribers.connect(store, ini_file=tmp_path / "site.ini")
    del sys.modules["paging"]

    engine = Engine(store)
    engine.add_endpoint()
    delivery_id = engine.publish()
    engine.run_for(reply(500), minutes=2)
    paged = [record.getMessage() for record in caplog.records if record.name == "paging"]
    assert paged == [f"payments: {delivery_id} gave up (http_status)"]


def test_the_manual_lists_every_error_code():
    table = MANUAL.partition("## Error codes")[2].partition("## Retries")[0]
    assert re.findall(r"^\| `(\w+)`", table, re.MULTILINE) == list(ErrorCode)


def test_the_settings_for_standard_webhooks_give_its_example_schedule(tmp_path):
    (ini, *_) = re.findall(r"(?s)```ini\n(.*?)```", MANUAL.partition("### Standard Webhooks")[2])
    (tmp_path / "site.ini").write_text(f"[app:main]\nwebhooks.retry_jitter = 0\n{ini}")
    policy = load_settings(tmp_path / "site.ini", {}).retry_policy
    waits = [policy.wait(attempt, None) for attempt in range(1, policy.max_attempts)]
    assert sum(waits, timedelta()) == timedelta(hours=75, minutes=35, seconds=5)
