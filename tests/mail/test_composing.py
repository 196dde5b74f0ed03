"""What a mail holds, and how it looks."""

import sys
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from bs4 import BeautifulSoup
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.engine import fault, reply
from tests.support.mail import GONE, OPS
from tests.support.network.mail_server import SENDER, Received
from tests.support.pulling import PullingEngine
from tests.support.store import settings_with
from webhooks_admin.db.models import MailRecipient
from webhooks_admin.mail.composing import Composer
from webhooks_admin.mail.content import Content, sample_content
from webhooks_admin.presentation import wording
from webhooks_admin.protocol.outcomes import LEASE_RAN_OUT
from webhooks_admin.runtime import subscribers
from webhooks_admin.values.names import one_line

NOW = datetime(2026, 11, 7, 12, tzinfo=UTC)
HEADERS = {"Subject", "From", "To", "Date", "Message-ID", "Auto-Submitted", "MIME-Version", "Content-Type"}
INCLUDE = """
def includeme(config):
    config.include("pyramid_jinja2")
    config.add_jinja2_search_path("shop_brand:templates", prepend=True)
"""


@pytest.fixture
def backend():
    return "sqlite"


def composer(**values):
    return Composer(settings_with(**{"smtp_url": "smtp://127.0.0.1", "mail_from": SENDER, **values}))


def composed(made_by, content=None):
    return Received([OPS], made_by.compose(content or sample_content(NOW), [OPS], NOW), False, False)


def test_a_mail_names_the_endpoint_the_cause_what_was_missed_and_the_link_and_no_secret(make_engine):
    engine = make_engine(mail_link="https://shop.example/{tenant}/hooks?a=1&b=2", app_name="Shop")
    url, headers = "https://user:mark1@hooks.acme.example:8443/mark2?key=mark3", {"X-Key": "mark4mark4"}
    engine.add_endpoint("acme:eu", url=url, headers=headers, description="Billing é")
    engine.set_contacts(OPS, tenant="acme:eu", name="Acme")
    engine.publish_many(2, "acme:eu", b'{"card": "mark5"}')
    engine.run(replace(fault("timeout"), error_message="mark6", excerpt="mark7"))
    [mail] = engine.round(30)
    link = "https://shop.example/acme%3Aeu/hooks?a=1&b=2"
    assert mail.text == (
        "A webhook endpoint is failing.\n"
        "Waiting deliveries are retried for a limited time, and arrive once the cause is fixed.\n\n"
        "* https://hooks.acme.example:8443 (Billing é)\n"
        f"  Timed out. {wording.error_meaning('timeout', None)}\n"
        "  Failing since 2026-11-07 at 12:00 UTC. 2 deliveries were missed.\n\n"
        f"Manage your webhooks: {link}\n\n"
        "You get this mail because your address is a contact for the webhooks that Shop sends to Acme.\n"
    )
    page = BeautifulSoup(mail.html, "html.parser")
    for part in ("https://hooks.acme.example:8443", "Billing é", "Timed out.", "2 deliveries were missed."):
        assert part in page.text
    assert [anchor["href"] for anchor in page.select("a")] == [link]
    assert (mail.message["From"], mail.subject) == (f"Shop <{SENDER}>", "Acme: A webhook endpoint is failing")
    assert "mark" not in mail.text + mail.html + str(mail.message.items())


def test_a_mail_about_a_pull_endpoint_speaks_of_its_consumer(make_engine):
    engine = make_engine(max_attempts=8)
    engine.set_contacts(OPS)
    consumers = PullingEngine(engine.store)
    crashed, gone, _absent = (consumers.add_endpoint(uid=uid) for uid in ("crashed", "gone", "absent"))
    engine.publish_many(1)
    consumers.pull(crashed, lease=60)
    consumers.report(gone, consumers.pull(gone), 410)
    engine.clock.advance(minutes=2)
    engine.sweep()
    [mail] = engine.round(60)
    assert "* Pull endpoint gone\n  The consumer reported 410 Gone.\n" in mail.text
    assert f"* Pull endpoint crashed\n  Timed out. {LEASE_RAN_OUT}\n" in mail.text
    assert "1 delivery is waiting." in mail.text
    assert ">Pull endpoint crashed<" in mail.html
    assert not {"receiver", "absent"} & set(mail.text.split())


def test_line_breaks_and_markup_of_users_stay_text(make_engine):
    markup = '<a href="https://other.example">{{ 7 * 7 }}</a> =?utf-8?q?=0D=0ABcc:_x?='
    engine = make_engine(app_name=f"Shop\nBcc: x@other.example, {markup}"[:60])
    engine.add_customer(description=f"one\r\n.\r\nRCPT TO:<x@other.example>\u2028\u202e\x1b{markup}")
    engine.set_contacts(OPS, name="=?utf-8?q?=0D=0ABcc:_x?= <b>")
    engine.answer(reply(410))
    [mail] = engine.round()
    assert (mail.recipients, set(mail.message.keys())) == ([OPS], HEADERS)
    assert [address.addr_spec for address in mail.message["From"].addresses] == [SENDER]
    assert mail.subject == "=?utf-8?q?=0D=0ABcc:_x?= <b>: A webhook endpoint was disabled"
    description = f"one . RCPT TO:<x@other.example> {markup}"
    assert f"({description})\n" in mail.text
    page = BeautifulSoup(mail.html, "html.parser")
    assert description in page.text
    assert page.select("a, b") == []


@pytest.fixture(scope="module")
def usual_composer():
    return composer()


@settings(max_examples=25)
@given(name=st.text(st.characters(codec="utf-8") | st.sampled_from("=?_ \r\n:"), min_size=1, max_size=60))
@example(name="=?utf-8?b?DQpCY2M6IHg=?=")
@example(name="Müller & Söhne " * 4)
def test_any_name_is_the_same_text_in_the_subject_and_adds_no_header(usual_composer, name):
    mail = composed(usual_composer, Content("acme", one_line(name)))
    assert (mail.subject, set(mail.message.keys())) == (f"{one_line(name)}: This is a test mail", HEADERS)
    assert mail.raw.isascii()
    assert max(map(len, mail.raw.split(b"\r\n"))) <= 998
    assert b"\n" not in mail.raw.replace(b"\r\n", b"")


def test_the_brand_is_in_the_sender_the_colours_and_an_attached_logo(tmp_path):
    (logo := tmp_path / "logo.png").write_bytes(b"\x89PNG and so on")
    sender = '"Müller, Inc." <hooks@shop.example>'
    made_by = composer(logo=logo, accent_color="#ffd400", mail_link="https://shop.example", mail_from=sender)
    mail = composed(made_by)
    page = BeautifulSoup(mail.html, "html.parser")
    [picture] = [part for part in mail.message.walk() if part.get_content_type() == "image/png"]
    assert (page.img["src"], picture.get_content()) == (f"cid:{picture['Content-ID'][1:-1]}", logo.read_bytes())
    assert "color:#000000" in page.a["style"]  # White would not be readable on yellow.
    assert [(one.display_name, one.addr_spec) for one in mail.message["From"].addresses] == [("Müller, Inc.", SENDER)]
    logo.unlink()
    assert "<img" not in composed(made_by).html


def test_the_name_stands_in_for_a_logo_that_mail_programs_cannot_show(tmp_path):
    (logo := tmp_path / "logo.svg").write_text("<svg/>")
    mail = composed(composer(logo=logo, app_name="Shop"))
    assert "<img" not in mail.html
    assert ">Shop</div>" in mail.html


@pytest.fixture
def own_templates(tmp_path, monkeypatch):
    (templates := tmp_path / "shop_brand/templates").mkdir(parents=True)
    (tmp_path / "shop_brand/__init__.py").write_text(INCLUDE)
    monkeypatch.syspath_prepend(tmp_path)
    yield templates
    sys.modules.pop("shop_brand", None)


def test_an_included_module_replaces_or_extends_templates_and_a_broken_one_loses_no_mail(make_engine, own_templates):
    html = '{% extends "mail/mail_html.jinja2" %}{% block footer %}Call us, {{ tenant_name }}{% endblock %}'
    (own_templates / "mail_html.jinja2").write_text(html)
    (own_templates / "mail_subject.jinja2").write_text("{{ sections[0].endpoints[0].url }}")
    engine = make_engine(includes="shop_brand")
    engine.registry = subscribers.connect(engine.store)
    engine.add_customer()
    engine.set_contacts(OPS, name="A & B")
    engine.answer(GONE)
    assert engine.round() == []
    assert engine.rows(MailRecipient)[0].problem.startswith("The template mail_subject.jinja2 failed (UndefinedError")
    (own_templates / "mail_subject.jinja2").write_text("Webhooks\nfor {{ tenant_name }}")
    [mail] = engine.round(1)
    assert mail.subject == "Webhooks for A & B"
    assert "Call us, A &amp; B" in mail.html
    assert "The receiver answered 410 Gone." in mail.html
