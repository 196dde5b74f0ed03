"""Tests that the pages of recoveries and runs say what the receivers have got, also when breakers are open."""

import pytest
from pyramid_jinja2 import IJinja2Environment
from sqlalchemy import update

from tests.support.engine import MINUTE, OK, reply
from tests.support.web.console import on_both_databases, press, stats, words
from webhooks_admin.db.jobs import Kind
from webhooks_admin.db.models import Endpoint
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.incidents import freezes
from webhooks_admin.incidents.selector import Selector
from webhooks_admin.installation import workers
from webhooks_admin.recovery.verdict import Verdict

DOWN = reply(503)


@pytest.fixture
def breakers(site, engine, request):
    """Provide endpoints, by default two, whose open breakers each hold 2 retries and 40 unattempted deliveries."""
    endpoint_ids = engine.add_endpoints(["acme"] * getattr(request, "param", 2), rate_limit_per_minute=60)
    engine.publish_many(2)
    engine.run_for(DOWN, minutes=25)
    engine.publish_many(40)
    assert all(engine.endpoint(endpoint_id).breaker_opened_at for endpoint_id in endpoint_ids)
    site.do(lambda tx: tx.execute(update(Endpoint).values(probe_at=tx.now + MINUTE)))
    engine.clock.advance(seconds=10)  # The rate limit has its whole burst again.
    return endpoint_ids


@pytest.fixture
def look(site, admin):
    """Provide a function that loads a page while a worker is alive."""

    def get(path):
        site.do(workers.beat, "a worker", 0)
        return admin.get(path)

    return get


def is_green(page):
    return bool(page.html.select("h1 .good, .banner.good, tbody .good"))


@on_both_databases
def test_a_recovery_counts_what_breakers_hold_and_follows_it_until_it_arrives(engine, admin, breakers, look):
    engine.chunk = 25
    preview = admin.get("/recoveries/new")
    assert stats(preview).items() > {"To be retried now": "84", "To be queued": "0", "Will take": "41 s"}.items()

    path = press(preview, "Recover 2 endpoints").request.path
    engine.run(OK)
    sending = look(path)
    assert stats(sending).items() > {"Retried": "84", "Arrived": "12", "Under way": "72"}.items()
    assert (words(sending, "h1"), sending.html.select_one("#recovery")["data-live"]) == ("Recovery Under way", "2")
    assert not any(map(is_green, [sending, look("/recoveries"), look("/redeliveries")]))

    engine.run_for(OK, seconds=42)
    done = look(path)
    assert (words(done, "h1"), stats(done)["Arrived"], is_green(done)) == ("Recovery Finished", "84", True)


@pytest.mark.parametrize("breakers", [50], indirect=True)
def test_a_recovery_of_many_endpoints_counts_all_that_their_breakers_hold(site, admin, breakers, look):
    preview = admin.get("/recoveries/new")
    assert stats(preview).items() > {"To be retried now": "2,100", "Will take": "41 s"}.items()
    path = press(preview, "Recover 50 endpoints").request.path
    site.run_jobs(Kind.RECOVER)
    queued = look(path)
    assert (stats(queued)["Under way"], stats(queued)["Arrived"], is_green(queued)) == ("2,100", "0", False)


def test_a_backlog_is_still_followed_if_its_breaker_closes_while_the_recovery_begins(site, engine, admin, breakers):
    engine.chunk = 25
    path = press(admin.get("/recoveries/new"), "Recover 2 endpoints").request.path
    engine.take(engine.jobs_of(Kind.RECOVER)[0])
    engine.do(lifecycle.enable, min(breakers))  # A recovery visits endpoints in id order.
    site.run_jobs(Kind.RECOVER)
    assert stats(admin.get(path))["Under way"] == "84"


@pytest.mark.parametrize(
    ("hold", "notice"),
    [
        (lambda tx, endpoint_id: None, "42 deliveries are due now."),
        (
            lambda tx, endpoint_id: lifecycle.pause(tx, None, endpoint_id),
            "42 deliveries go when the endpoint is resumed.",
        ),
        (lambda tx, endpoint_id: freezes.freeze(tx, Selector("acme")), "42 deliveries go when the freeze is lifted."),
    ],
)
def test_retry_now_counts_what_the_breaker_holds_and_says_when_it_goes(site, admin, breakers, hold, notice):
    page = admin.get(f"/endpoints/{breakers[0]}")
    site.do(hold, breakers[0])
    assert words(press(page, "Retry waiting deliveries now"), ".notice") == notice


@on_both_databases
def test_a_recovery_says_that_the_receivers_still_fail_and_a_second_one_completes_both(
    site, engine, admin, breakers, look
):
    first = press(admin.get("/recoveries/new"), "Recover 2 endpoints").request.path
    site.run_jobs(Kind.RECOVER)
    assert words(look(first), "h1") == "Recovery Under way"  # No attempt has shown yet how the receivers are.

    engine.run_for(DOWN, seconds=50)
    failing = look(first)
    assert words(failing, ".banner h2") == "84 deliveries wait for receivers that still fail"
    assert (words(failing, "h1"), words(failing, ".head button")) == ("Recovery Still failing", "")
    assert "Still failing" in words(look("/recoveries"), "tbody")
    assert not is_green(failing)
    run = look(failing.html.select_one("tbody a")["href"])
    assert words(run, ".banner h2").startswith("42 deliveries wait for receivers that still fail")

    second = press(press(failing, "Recover again"), "Recover 2 endpoints").request.path
    engine.run_for(OK, seconds=50)
    assert [(stats(page)["Arrived"], is_green(page)) for page in map(look, (first, second))] == [("84", True)] * 2


def test_retried_deliveries_that_are_cancelled_count_as_missed_again(engine, admin, breakers, look):
    engine.do(lifecycle.pause, breakers[0])
    path = press(admin.get("/recoveries/new"), "Recover 2 endpoints").request.path
    engine.run_for(OK, seconds=50)
    engine.do(lifecycle.disable, breakers[0])
    assert words(look(path), ".banner h2") == "42 deliveries did not arrive this time either"


@pytest.mark.parametrize(
    ("preview", "button"),
    [("/endpoints/{}/redeliver", "Redeliver 3 deliveries"), ("/recoveries/new", "Recover 1 endpoint")],
)
def test_cancelling_when_all_have_had_an_attempt_says_what_goes_on(engine, admin, look, preview, button):
    endpoint_id = engine.add_endpoint()
    engine.fail_many(3)
    outdated = press(admin.get(preview.format(endpoint_id)), button)
    engine.run(DOWN)
    path = outdated.request.path
    assert words(look(path), ".head button") == ""

    assert words(press(outdated, "Cancel"), ".notice") == "Nothing could be taken back, so 3 deliveries go on."
    engine.run(DOWN)
    cancelled = look(path)
    assert words(cancelled, ".banner h2") == "Stopped, but 3 deliveries are still under way"
    assert "Nothing was taken back. A delivery that has had an attempt" in words(cancelled, ".banner")
    assert cancelled.html.progress["value"] == "0"

    engine.run_for(OK, minutes=2)
    ended = look(path)
    assert "Nothing was taken back. 3 deliveries have arrived, and nothing more is sent." in words(ended, ".banner")
    assert ended.html.progress is None


def test_every_verdict_has_its_looks_and_only_a_success_is_green(site):
    environment = site.app.registry.getUtility(IJinja2Environment, ".jinja2")
    looks = environment.get_template("job_verdict.jinja2").module.LOOKS
    assert list(looks) == [found.name for found in Verdict]
    assert [name for name, (_, tone, _) in looks.items() if tone == "good"] == ["ARRIVED"]
