"""Trouble causes a handful of mails in a day, and trouble on our own side causes none."""

from datetime import timedelta
from itertools import pairwise

import pytest
from sqlalchemy import update

from tests.support.engine import OK, fault
from tests.support.mail import DOWN, GONE
from webhooks_admin.db.models import Endpoint
from webhooks_admin.endpoints import creating, lifecycle

DAY = 24 * 60
TENANTS = [f"tenant{number}" for number in range(6)]
RETRYING = {"max_attempts": None, "breaker_after": None, "retry_jitter": 0}


@pytest.fixture
def backend():
    return "sqlite"


def gaps(mails):
    times = [mail.message["Date"].datetime for mail in mails]
    return [later - earlier for earlier, later in pairwise(times)]


def add_endpoints_on_many_hosts(engine, count):
    engine.set_contacts("ops@acme.example")
    with engine.store.write() as tx:
        return [creating.create_endpoint(tx, "acme", url=f"https://shop{n}.example/").id for n in range(count)]


@pytest.mark.parametrize(("down", "up", "expected"), [(20, 20, 0), (40, 20, 6), (180, 60, 6)])
def test_a_flapping_endpoint_causes_a_handful_of_mails_in_a_day(engine, down, up, expected):
    engine.add_customer()
    mails = []
    for minute in range(0, DAY, 20):
        if minute % (down + up) in (0, down):
            engine.answer(DOWN if minute % (down + up) == 0 else OK)
        mails += engine.round(20)
    assert len(mails) == expected
    assert ["works again" in mail.subject for mail in mails] == [False, True] * (expected // 2)
    assert all(gap >= timedelta(minutes=30) for gap in gaps(mails))


def test_an_endpoint_that_a_script_enables_after_each_410_causes_a_handful_of_mails_in_a_day(engine):
    endpoint_id, mails = engine.add_customer(), []
    for _ in range(0, DAY, 20):
        engine.do(lifecycle.enable, endpoint_id)
        engine.answer(GONE)
        mails += engine.round(20)
    assert len(mails) == 6
    assert [gap < timedelta(minutes=30) for gap in gaps(mails)] == [True] * 3 + [False] * 2


@pytest.mark.parametrize("backend", ["sqlite", "postgresql"])
def test_500_endpoints_that_fail_together_cause_one_mail_and_hold_up_no_other_tenants(engine):
    add_endpoints_on_many_hosts(engine, 500)
    engine.add_customer("globex")
    engine.add_endpoint("healthy")
    engine.answer(DOWN)
    engine.answer(GONE, "globex")
    engine.clock.advance(minutes=30)
    engine.answer(OK, "healthy")
    acme, globex = engine.round()
    assert (acme.subject, globex.recipients) == ("acme: 500 webhook endpoints are failing", ["ops@globex.example"])
    assert acme.text.count("https://shop") == 20
    assert "And 480 more endpoints." in acme.text
    engine.clock.advance(days=1)
    engine.answer(OK, "healthy")
    assert engine.round() == []


def test_500_endpoints_that_fail_one_after_another_cause_a_handful_of_mails_in_a_day(engine):
    endpoint_ids, mails = add_endpoints_on_many_hosts(engine, 500), []
    engine.add_endpoint("healthy")
    with engine.store.write() as tx:
        tx.execute(update(Endpoint).filter_by(tenant="acme").values(paused_at=tx.now))
    engine.publish_many(1)
    for step in range(25):
        with engine.store.write() as tx:
            for endpoint_id in endpoint_ids[step * 20 : step * 20 + 20]:
                lifecycle.resume(tx, None, endpoint_id)
        engine.run(lambda claim, gone=endpoint_ids[step * 20]: GONE if claim.target.id == gone else DOWN)
        engine.clock.advance(minutes=DAY / 25)
        engine.answer(OK, "healthy")
        mails += engine.round()
    assert len(mails) == 6
    # The next mail has all that was held back.
    engine.clock.advance(days=1)
    engine.answer(OK, "healthy")
    assert len(engine.round()) == 1
    assert engine.round() == []


def test_broken_dns_of_our_own_causes_no_mail_while_it_lasts_or_afterwards(engine):
    for tenant in TENANTS:
        engine.add_customer(tenant)
        engine.answer(fault("unresolved"), tenant)
    assert [engine.round(30) for _ in range(4)] == [[]] * 4
    # The overview's suspicion ends as soon as most have had a success. The others have simply had no message since.
    for tenant in TENANTS[:4]:
        engine.answer(OK, tenant)
    assert [engine.round(minutes) for minutes in (1, 10, DAY)] == [[]] * 3
    engine.answer(DOWN, TENANTS[5])
    assert [mail.recipients for mail in engine.round()] == [["ops@tenant5.example"]]


def test_endpoints_that_our_outage_disabled_get_no_mail_if_they_are_enabled_soon(make_engine):
    engine = make_engine(disable_after=1)
    endpoint_ids = {tenant: engine.add_customer(tenant) for tenant in TENANTS}
    for tenant in TENANTS:
        engine.answer(fault("blocked"), tenant)
    assert engine.round(60) == []
    for tenant in TENANTS[:5]:
        engine.do(lifecycle.enable, endpoint_ids[tenant])
        engine.answer(OK, tenant)
        assert engine.round(0.5) == []
    assert engine.subjects(5) == ["tenant5: A webhook endpoint was disabled"]


def test_a_mail_waits_for_errors_on_our_side_to_end_and_goes_if_it_is_still_true(engine):
    engine.add_customer()
    recovering = engine.add_customer("globex")
    engine.answer(GONE)
    engine.answer(GONE, "globex")
    engine.add_customer("behind-the-proxy")
    engine.answer(fault("proxy"), "behind-the-proxy")
    assert engine.round(14) == []
    engine.do(lifecycle.enable, recovering)
    engine.answer(OK, "globex")
    assert engine.round(2, queue_is_down=True) == []
    assert engine.subjects(60) == ["acme: A webhook endpoint was disabled"]


@pytest.mark.parametrize("backend", ["sqlite", "postgresql"])
@pytest.mark.parametrize(("answer", "expected"), [(OK, 0), (DOWN, 1)])
def test_after_hours_without_a_worker_an_endpoint_is_tried_before_it_is_blamed(make_engine, answer, expected):
    engine = make_engine(**RETRYING)
    engine.add_customer()
    engine.answer(DOWN)
    assert engine.round(180) == []
    engine.run(answer)
    assert len(engine.round(1)) == expected


def test_with_the_usual_retries_the_mail_goes_after_half_an_hour(make_engine):
    engine = make_engine(**RETRYING)
    engine.add_customer()
    engine.publish_many(3)
    engine.run_for(DOWN, minutes=29)
    assert engine.round() == []
    engine.run_for(DOWN, minutes=1.1)
    [mail] = engine.round()
    assert "3 deliveries are waiting." in mail.text
