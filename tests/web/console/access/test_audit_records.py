import csv

from tests.support.web.console import PASSWORD, marked, on_both_databases, press
from webhooks_admin.access import audit
from webhooks_admin.web.console.access import audit as audit_page


def exported(response):
    return list(csv.DictReader(response.body.decode("utf-8-sig").splitlines()))


@on_both_databases
def test_every_login_and_refusal_is_recorded_without_what_was_typed(site, admin):
    guesser = site.stranger("192.0.2.7")
    guesser.log_in(PASSWORD.replace(" ", "-"), "typed in the wrong field", status=422)
    for status in [422] * 5 + [429] * 2:
        guesser.log_in(" Admin", "a wrong guess", status=status)

    rows = exported(admin.get("/audit.csv", {"action": "login"}))

    assert [(row["action"], row["who"], row["detail"]) for row in reversed(rows)] == [
        ("login.succeeded", "admin", "password, from 127.0.0.1"),
        ("login.refused", "(unknown)", "wrong password, from 192.0.2.7"),
        *[("login.refused", "admin", "wrong password, from 192.0.2.7")] * 5,
        *[("login.refused", "admin", "too many failures, from 192.0.2.7")] * 2,
    ]


@on_both_databases
def test_the_export_has_every_match_of_the_pages_filters_as_text(site, admin, monkeypatch):
    monkeypatch.setattr(audit_page, "CHUNK", 2)
    actor = audit.LinkActor("portal", "lnk_1", "=cmd()")
    for tenant in ["007"] * 5 + ["acme"]:
        site.do(audit.record, "tenant.updated", "@name", tenant=tenant, actor=actor)

    rows = exported(press(admin.get("/audit", {"tenant": "007"}), "Export CSV"))

    assert len({row["id"] for row in rows}) == len(rows) == 5
    assert {(row["tenant"], row["link_user"], row["subject"]) for row in rows} == {("'007", "'=cmd()", "'@name")}
    assert list(marked(admin.get("/audit.csv", {"since": "soon"}, status=422))) == ["since"]
