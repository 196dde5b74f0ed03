from datetime import UTC, datetime, timedelta

import pytest

from tests.support.mail import GONE, OPS, MailEngine
from tests.support.network.mail_server import PASSWORD, MailServer
from tests.support.network.receiver import tls_context
from tests.support.store import DEFAULTS, Clock
from tests.support.waiting import wait_for
from webhooks_admin.runtime.web_presence import WebPresence

INCLUDE = """
def includeme(config):
    config.include("pyramid_jinja2")
    config.add_jinja2_search_path({folder!r}, prepend=True)
"""


@pytest.mark.parametrize("backend", ["sqlite"])
def test_a_worker_mails_with_the_web_processs_settings_and_its_own_included_templates(
    make_runtime, make_store, install, tmp_path, authority, ca_bundle
):
    (tmp_path / "shop_brand.py").write_text(INCLUDE.format(folder=str(tmp_path)))
    (tmp_path / "mail_subject.jinja2").write_text("News for {{ tenant }}")
    with MailServer(tls_context(authority), login=True) as server:
        settings = {**server.settings(), "ca_bundle": ca_bundle, "clock": Clock(datetime.now(UTC))}
        WebPresence(make_runtime(**settings)).sign_on()
        engine = MailEngine(make_store(**settings), server)
        engine.add_customer()
        engine.answer(GONE)
        engine.clock.now += timedelta(hours=1)
        engine.beat()  # The worker's first round may come before its own first heartbeat.

        installation = install(data_dir=tmp_path, includes="shop_brand", **DEFAULTS)
        path = f"{tmp_path}:{installation.environment().get('PYTHONPATH', '')}"
        worker = installation.start_worker(env={"PYTHONPATH": path})
        [mail] = wait_for(server.take, "the mail")
        worker.wait_for_log("Sent a mail to 1 of 1 addresses. tenant=acme")
    assert (mail.recipients, mail.subject, mail.encrypted, mail.logged_in) == ([OPS], "News for acme", True, True)
    assert PASSWORD not in worker.log
