"""What contacts are told, and when."""

import pytest

from tests.support.engine import OK, fault
from tests.support.mail import BOSS, DOWN, GONE, OPS
from webhooks_admin.db.models import MailNotice, MailRecipient
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.retention import pruning, tenant_erasure

FAILING, DISABLED = "acme: A webhook endpoint is failing", "acme: A webhook endpoint was disabled"
RECOVERED = "acme: A webhook endpoint works again"

on_sqlite = pytest.mark.parametrize("backend", ["sqlite"])


def test_contacts_are_told_once_of_a_failure_and_once_of_its_end(engine):
    engine.add_customer()
    engine.set_contacts(OPS, BOSS)
    engine.answer(DOWN)
    assert engine.round(29) == []
    [mail] = engine.round(1)
    assert (mail.recipients, mail.subject, mail.message["To"]) == ([OPS, BOSS], FAILING, f"{OPS}, {BOSS}")
    engine.answer(DOWN)
    assert engine.round(1) == []
    engine.answer(OK)
    assert engine.round(28) == []
    assert engine.subjects(1) == [RECOVERED]
    assert engine.round(600) == []


@on_sqlite
def test_a_failure_that_ends_before_anybody_is_told_causes_no_mail(engine):
    engine.add_customer()
    engine.answer(DOWN)
    engine.clock.advance(hours=2)
    engine.answer(OK)
    assert engine.round() == []


def test_a_disabling_does_not_wait_for_mail_after(make_engine):
    engine = make_engine(disable_after=2)
    engine.add_customer()
    engine.answer(DOWN)
    assert engine.subjects(30) == [FAILING]
    engine.answer(DOWN)
    [mail] = engine.round(1)
    assert mail.subject == DISABLED
    assert "Deliveries kept failing: HTTP 503 Service Unavailable." in mail.text
    assert engine.round(600) == []


@on_sqlite
def test_enabling_is_no_news_until_an_attempt_shows_how_the_endpoint_is(engine):
    endpoint_id = engine.add_customer()
    engine.answer(GONE)
    assert engine.subjects() == [DISABLED]
    engine.do(lifecycle.enable, endpoint_id)
    assert engine.round(60) == []
    engine.answer(DOWN)
    assert engine.subjects() == [FAILING]


@on_sqlite
def test_an_endpoint_that_a_test_disabled_works_again_only_after_a_success(engine):
    endpoint_id = engine.add_customer()
    engine.answer(OK)
    engine.send_test(endpoint_id)
    engine.run(GONE)
    assert engine.subjects() == [DISABLED]
    engine.do(lifecycle.enable, endpoint_id)
    assert engine.round(60) == []
    engine.answer(OK)
    assert engine.subjects() == [RECOVERED]


@on_sqlite
def test_a_second_disabling_is_told_too(engine):
    endpoint_id = engine.add_customer()
    for _ in range(2):
        engine.do(lifecycle.enable, endpoint_id)
        engine.answer(GONE)
        assert engine.subjects(1) == [DISABLED]


@on_sqlite
@pytest.mark.parametrize("by_hand", [lifecycle.disable, lifecycle.pause, lifecycle.delete])
def test_nobody_is_told_of_what_was_done_by_hand(engine, by_hand):
    endpoint_id = engine.add_customer()
    engine.answer(DOWN)
    engine.do(by_hand, endpoint_id)
    assert engine.round(60) == []


def test_one_mail_has_all_of_a_tenants_news_and_nothing_of_another_tenant(engine):
    recovering, failing, gone = (engine.add_customer(description=name) for name in ("first", "second", "third"))
    engine.add_customer("globex")
    engine.add_endpoint("no-contacts")
    engine.answer(lambda claim: DOWN if claim.target.id == recovering else OK)
    assert engine.subjects(30) == [FAILING]
    engine.answer(lambda claim: {recovering: OK, failing: fault("timeout"), gone: GONE}[claim.target.id])
    for tenant in ("globex", "no-contacts"):
        engine.answer(DOWN, tenant)
    acme, globex = engine.round(30)
    assert acme.subject == f"{DISABLED}, a webhook endpoint is failing, a webhook endpoint works again"
    assert acme.text.index("(third)") < acme.text.index("(second)") < acme.text.index("(first)")
    assert (acme.recipients, globex.recipients) == ([OPS], ["ops@globex.example"])
    assert b"globex" not in acme.raw
    assert b"acme" not in globex.raw


@on_sqlite
def test_each_contact_is_told_only_what_is_news_to_them(engine):
    engine.add_customer()
    engine.answer(DOWN)
    assert len(engine.round(30)) == 1
    engine.set_contacts(OPS, BOSS)
    assert [(mail.recipients, mail.subject) for mail in engine.round(1)] == [([BOSS], FAILING)]
    engine.answer(OK)
    engine.set_contacts(BOSS, "new@acme.example")
    assert [(mail.recipients, mail.subject) for mail in engine.round(30)] == [([BOSS], RECOVERED)]


@on_sqlite
@pytest.mark.parametrize("answer", [DOWN, GONE])
def test_a_first_contact_hears_nothing_of_trouble_that_is_over_a_week_old(engine, answer):
    engine.add_endpoint()
    engine.answer(answer)
    engine.clock.advance(days=8)
    engine.set_contacts(OPS)
    assert engine.round() == []


def test_pruning_repeats_no_mail_and_removes_the_records_once_the_trouble_is_over(make_engine):
    engine = make_engine(history_retention="1h", payload_retention="1h")
    engine.add_customer()
    engine.answer(DOWN)
    assert engine.subjects(30) == [FAILING]
    for answer, expected in ((DOWN, []), (OK, [RECOVERED])):
        engine.clock.advance(days=8)
        pruning.prune(engine.store)
        engine.answer(answer)
        assert engine.subjects() == expected
    engine.clock.advance(days=8)
    pruning.prune(engine.store)
    assert engine.rows(MailNotice) == engine.rows(MailRecipient) == []


def test_a_tenant_whose_erasure_begins_during_a_mail_gets_no_record_and_no_further_mail(engine, server):
    def erase():
        with engine.store.write() as tx:
            tenant_erasure.start(tx, "acme")

    engine.add_customer()
    engine.answer(GONE)
    server.on_mail = erase
    assert engine.subjects() == [DISABLED]
    assert engine.rows(MailNotice) == []
    assert engine.round(60) == []
