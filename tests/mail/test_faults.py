"""Mails outlive crashes and a bad mail server, and none is sent twice."""

import contextlib
import logging
from functools import partial

import pytest

from tests.support.engine import OK, at_once
from tests.support.mail import BOSS, DOWN, GONE, OPS
from tests.support.network.mail_server import HangingMailServer
from tests.support.waiting import wait_for
from webhooks_admin.db.jobs import Deliver
from webhooks_admin.db.models import MailRecipient
from webhooks_admin.mail import news, records
from webhooks_admin.mail.rounds import send_due_mails
from webhooks_admin.tasks.consumer import WorkerHuey

on_sqlite = pytest.mark.parametrize("backend", ["sqlite"])


def problems(engine):
    return {row.address: row.problem for row in engine.rows(MailRecipient) if row.problem}


def disable_customers(engine, *tenants):
    for tenant in tenants:
        engine.add_customer(tenant)
        engine.answer(GONE, tenant)


def test_mails_wait_for_a_server_that_is_down_and_those_no_longer_true_are_dropped(engine, server, caplog):
    disable_customers(engine, "acme", "globex")
    engine.add_customer("recovering")
    engine.answer(DOWN, "recovering")
    with server.down(), caplog.at_level(logging.WARNING):
        assert [engine.round(60) for _ in range(8)] == [[]] * 8
    reason = f"The mail server 127.0.0.1:{server.port} cannot be reached: Connection refused."
    assert problems(engine) == {OPS: reason}
    assert caplog.text.count(reason) == 8  # one try in each round, however many mails wait
    engine.answer(OK, "recovering")
    assert [mail.recipients for mail in engine.round(1)] == [[OPS], ["ops@globex.example"]]
    assert problems(engine) == {}


def test_the_mail_of_a_worker_that_crashed_is_sent_when_its_claim_has_expired(engine):
    disable_customers(engine, "acme", "globex")
    with engine.store.write() as tx:
        assert records.claim(tx, *news.due_mails(tx, ["acme"]))
    assert [mail.recipients for mail in engine.round(4)] == [["ops@globex.example"]]
    assert [mail.recipients for mail in engine.round(1)] == [[OPS]]
    assert engine.round(60) == []


def test_workers_that_run_at_once_send_each_mail_once(engine, make_engine, server):
    tenants = [f"tenant{number}" for number in range(10)]
    disable_customers(engine, *tenants)
    engine.beat()
    at_once(*(partial(send_due_mails, make_engine().store) for _ in range(3)))
    assert sorted(mail.recipients for mail in server.take()) == [[f"ops@{tenant}.example"] for tenant in tenants]


def test_a_mail_that_another_worker_has_sent_since_it_was_read_cannot_be_claimed(engine):
    disable_customers(engine, "acme")
    with engine.store.read() as tx:
        [stale] = news.due_mails(tx, ["acme"])
    assert len(engine.round()) == 1
    with engine.store.write() as tx:
        assert not records.claim(tx, stale)


@on_sqlite
@pytest.mark.parametrize("refusal", ["550 5.1.1 No such user", "450 4.2.0 Greylisted"])
def test_a_refused_address_holds_up_no_other_and_is_tried_again_ever_more_rarely(engine, server, refusal):
    disable_customers(engine, "acme", "globex")
    engine.set_contacts(BOSS, OPS)
    server.refusals[BOSS] = refusal
    assert [mail.recipients for mail in engine.round()] == [[OPS], ["ops@globex.example"]]
    assert problems(engine) == {BOSS: f"The mail server refused this address: {refusal}"}
    assert [engine.round(10) for _ in range(12)] == [[]] * 12
    assert server.named.count(BOSS) == 5
    server.refusals.clear()
    assert [mail.recipients for mail in engine.round(180)] == [[BOSS]]
    assert problems(engine) == {}


@on_sqlite
def test_a_server_that_refuses_a_whole_mail_for_one_address_then_gets_one_for_each(engine, server):
    disable_customers(engine, "acme", "globex")
    engine.set_contacts(BOSS, OPS)
    server.late_refusals[BOSS] = "554 Address is not verified"
    assert [mail.recipients for mail in engine.round()] == [["ops@globex.example"]]
    assert [mail.recipients for mail in engine.round(1)] == [[OPS]]
    reason = f"The mail server 127.0.0.1:{server.port} refused the mail: 554 Address is not verified"
    assert problems(engine) == {BOSS: reason}


@on_sqlite
def test_a_server_that_hangs_is_cut_off_and_its_mail_goes_later(engine, make_engine):
    disable_customers(engine, "acme")
    with HangingMailServer() as hanging:
        assert make_engine(smtp_url=hanging.url).round(time_limit=0.2) == []
    assert problems(engine)[OPS].endswith("did not answer within 0.2 s.")
    assert len(engine.round(1)) == 1


@on_sqlite
def test_a_server_that_hangs_holds_up_neither_a_workers_other_tasks_nor_its_stop(make_engine):
    with HangingMailServer() as hanging:
        engine = make_engine(smtp_url=hanging.url)
        disable_customers(engine, "acme")
        engine.beat()
        huey, done = WorkerHuey(engine.store), []
        huey.post_execute("count")(lambda task, *_: done.append(task.name))
        tasks = {task.name: task for task in huey.read_periodic(engine.clock.now.replace(minute=0))}
        with contextlib.closing(huey.queue):
            huey.execute(tasks.pop("mail"))
            assert hanging.connected.wait(60)
            huey.queue.enqueue([Deliver(("token",))])
            for task in (*tasks.values(), huey.dequeue()):
                huey.execute(task)
            wait_for(lambda: {"sweep", "prune", "deliver"} <= set(done), "the other tasks")
            engine.add_endpoint("globex")
            engine.answer(OK, "globex")  # These need SQLite's one writer.
            assert "mail" not in done
            huey._stop_flag.set()
            huey._background.finish()
    assert "broke off during the connection" in problems(engine)[OPS]
