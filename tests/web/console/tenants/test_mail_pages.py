import subprocess
import sys

import pytest

from tests.support.mail import BOSS, DOWN, GONE, ONE_ATTEMPT, OPS, MailEngine
from tests.support.network.mail_server import MailServer
from tests.support.web.console import press, words
from webhooks_admin.errors import Misconfigured

TENANT, BUTTON = "/tenant?tenant=acme", "Send a test mail"


@pytest.fixture
def server():
    with MailServer() as running:
        yield running


@pytest.fixture
def mail_site(make_site, server):
    site = make_site(**ONE_ATTEMPT, **server.settings())
    site.engine = MailEngine(site.store, server)
    return site


def test_a_test_mail_goes_once_and_the_page_shows_each_addresss_result(mail_site, server):
    engine, admin = mail_site.engine, mail_site.operator()
    engine.set_contacts(OPS, BOSS)
    server.refusals[BOSS] = "550 <b>No such user</b>"
    page = admin.get(TENANT)
    assert f"{OPS} Nothing has been sent to it yet." in words(page, "#mail")
    for _ in range(2):
        result = press(page, BUTTON)
        assert f"The mail server took a test mail for {OPS}." in words(result, "[role=status]")
        assert "The mail server refused this address: 550 <b>No such user</b>" in words(result, "#mail li + li")
    [mail] = server.take()
    assert (mail.recipients, mail.subject) == ([OPS], "acme: This is a test mail")
    assert "Tenant test mail" in words(admin.get("/audit?tenant=acme"))

    with server.down():
        result = press(result, BUTTON)
    assert f"The test mail was not sent to {OPS}, {BOSS}." in words(result, "[role=alert]")
    assert words(result, "#mail").count("cannot be reached: Connection refused.") == 2
    assert BUTTON not in mail_site.operator("viewer", read_only=True).get(TENANT)

    engine.set_contacts()
    assert "has no contacts to send a mail to" in words(press(result, BUTTON, status=409))
    assert BUTTON not in admin.get(TENANT)


def test_the_endpoints_page_says_who_was_told_and_when(mail_site, server):
    engine, admin = mail_site.engine, mail_site.operator()
    path = f"/endpoints/{engine.add_endpoint()}"
    assert "Told by mail" not in admin.get(path)
    engine.answer(DOWN)
    assert words(admin.get(path), "#told") == "Nobody, because the tenant has no contacts"
    engine.set_contacts(OPS, BOSS)
    server.refusals[BOSS] = "550 No such user"
    engine.round(30)
    engine.clock.advance(minutes=5)
    told = f"{OPS} was told that it is failing, 5 min ago The latest mail to {BOSS} was not sent ."
    assert words(admin.get(path), "#told") == told

    customer = mail_site.customer()
    for page in (customer.get(f"/portal{path}"), customer.get("/portal/tenant")):
        assert "acme.example" not in page


def test_a_test_mail_ends_an_addresss_wait_after_refusals_and_delays_no_real_mail(mail_site, server):
    engine = mail_site.engine
    engine.add_customer()
    engine.answer(GONE)
    server.refusals[OPS] = "550 Relay denied"
    assert [engine.round(60) for _ in range(5)] == [[]] * 5
    server.refusals.clear()
    press(mail_site.operator().get(TENANT), BUTTON)
    assert engine.subjects(1) == ["acme: This is a test mail", "acme: A webhook endpoint was disabled"]


def test_a_web_process_does_not_start_with_smtp_url_but_no_mail_from(make_site, server):
    with pytest.raises(Misconfigured, match="needs mail_from"):
        make_site(smtp_url=server.url)


def test_without_smtp_url_nothing_of_mail_is_shown_scheduled_or_imported(site, admin):
    endpoint_id = site.engine.add_endpoint()
    site.engine.fail_many(1)
    assert "mail" not in (words(admin.get(TENANT)) + words(admin.get(f"/endpoints/{endpoint_id}"))).lower()
    admin.post("/tenants/test-mail?tenant=acme", {"csrf_token": admin.csrf_token}, status=404)
    script = """
import datetime, os, sys
os.environ.update(WEBHOOKS_DATA_DIR=sys.argv[1], WEBHOOKS_SECRET_KEY=sys.argv[2])
from webhooks_admin.cli.running import doctor
from webhooks_admin.web import main
main({})
from webhooks_admin.worker import huey
ours = [name for name in sys.modules if name.endswith(("admin.mail", "console.mail", "mail_check", "smtplib"))]
print(ours, "mail" in [task.name for task in huey.read_periodic(datetime.datetime(2026, 11, 7))])
"""
    arguments = (site.store.settings.data_dir, site.store.settings.secret_key)
    assert subprocess.check_output([sys.executable, "-c", script, *arguments], text=True) == "[] False\n"
