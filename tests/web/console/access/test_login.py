import pytest

from tests.support.web.console import PASSWORD, cheap_hash, fill, marked, on_both_databases, press, twice, words
from webhooks_admin.access import operators, sessions


def test_logging_in_leads_to_the_page_that_was_wanted(site, admin):
    login = site.stranger().get("/deliveries?status=failed").follow()

    entered = fill(login, name="  Admin ", password=PASSWORD)

    assert entered.location == "http://localhost/deliveries?status=failed"
    assert {"HttpOnly", "SameSite=lax"} < set(entered.headers["Set-Cookie"].split("; "))
    assert words(entered.follow(), "h1") == "Deliveries"


def test_logging_in_never_leads_to_another_site(site, admin):
    for elsewhere in ("https://example.com/", "//example.com", "/%5Cexample.com", "/%09/example.com", "/%0D%0AX:1"):
        assert site.stranger().log_in("admin", path=f"/login?next={elsewhere}").location == "http://localhost/"


def test_a_wrong_password_and_an_unknown_name_get_the_same_answer(site, admin):
    for name in ("admin", "nobody"):
        visitor = site.stranger()
        page = visitor.log_in(name, "not the password", status=422)

        assert words(page, ".error") == "The name or the password is wrong."
        assert page.forms["form"]["name"].value == name
        assert "not the password" not in page
        assert not visitor.is_logged_in()


def test_the_login_form_needs_its_csrf_token(site, admin):
    visitor = site.stranger()
    anothers = site.stranger().get("/login").forms["form"]["csrf_token"].value

    visitor.post("/login", {"name": "admin", "password": PASSWORD, "csrf_token": anothers}, status=403)
    fill(visitor.get("/login"), status=403, name="admin", password=PASSWORD, csrf_token=anothers)

    assert not visitor.is_logged_in()


@on_both_databases
def test_failed_logins_are_slowed_more_and_more_but_only_where_they_come_from(site, admin, clock):
    guesser = site.stranger("127.0.0.2")
    for _ in range(5):
        guesser.log_in("admin", "a guess", status=422)

    slowed = guesser.log_in("ADMIN", status=429)
    assert slowed.headers["Retry-After"] == "5"
    assert "Try again in 5 s" in words(slowed)
    clock.advance(5)
    guesser.log_in("admin", "a guess", status=422)
    assert guesser.log_in("admin", status=429).headers["Retry-After"] == "10"
    site.stranger("127.0.0.3").log_in("admin")
    clock.advance(10)
    guesser.log_in("admin")


def test_guesses_from_many_addresses_are_slowed_too(site, admin):
    for number in range(50):
        site.stranger(f"127.0.1.{number}").log_in("admin", "a guess", status=422)

    site.stranger("127.0.2.1").log_in("admin", status=429)


def test_logging_out_ends_the_session_on_the_server(site, admin):
    copy = site.stranger()
    copy.set_cookie("webhooks_session", admin.cookies["webhooks_session"])
    assert copy.is_logged_in()

    assert "You are logged out" in press(admin.get("/"), "Log out")
    assert not copy.is_logged_in()


def test_a_session_lasts_seven_days(admin, clock):
    clock.advance(days=6, hours=23)
    assert admin.is_logged_in()
    clock.advance(hours=1)
    assert not admin.is_logged_in()


@pytest.mark.parametrize("read_only", [False, True])
def test_changing_ones_password_ends_every_other_session(site, read_only):
    here, elsewhere = site.operator("ops", read_only), site.stranger()
    elsewhere.log_in("ops")

    wrong = fill(here.get("/password"), status=422, current="a guess", **twice("a new password"))
    assert list(marked(wrong)) == ["current"]
    fill(wrong, current=PASSWORD, **twice("a new password"))

    assert here.is_logged_in()
    assert not elsewhere.is_logged_in()
    elsewhere.log_in("ops", status=422)
    elsewhere.log_in("ops", "a new password")


@pytest.mark.parametrize("logged_in_again", [True, False])
def test_logging_out_from_the_page_of_an_earlier_session_logs_out(admin, logged_in_again):
    old_page = admin.get("/")
    press(admin.get("/"), "Log out")
    if logged_in_again:
        admin.log_in("admin")

    assert "You are logged out" in press(old_page, "Log out")
    assert not admin.is_logged_in()


def test_a_cookie_from_before_public_url_had_a_path_neither_hinders_a_login_nor_outlives_a_logout(make_site):
    site = make_site(public_url="http://localhost/admin")
    operator = site.do(operators.create_operator, "admin", cheap_hash())

    for old_token in ("ended", site.do(sessions.start, operator)):
        browser = site.stranger()
        browser.set_cookie("webhooks_session", old_token)
        overview = browser.log_in("admin", path="/admin/login").follow(status=200)
        press(overview, "Log out")
        browser.get("/admin/keys", status=303)
