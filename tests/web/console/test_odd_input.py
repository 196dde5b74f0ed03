"""Tests that no typed or stored text causes a 500 or is interpreted as HTML."""

import io
import json
from urllib.parse import quote_from_bytes

import pytest
from webob import Request

from tests.support.event_types import save_event_type
from tests.support.web.console import fill, on_both_databases, words
from webhooks_admin.access import api_keys
from webhooks_admin.endpoints import editing
from webhooks_admin.protocol.outcomes import ErrorCode, Outcome
from webhooks_admin.web.console.layout.formatting import SHOWN_BYTES

ODD = [b"a\x00b", b"\xff\xed\xa0\x80", b"9" * 5000, "²٣‮😀%_\\'".encode()]
EXTREME_TIMES = [b"0001-01-01T00:00+23:59", b"0001-01-01", b"9999-12-31 23:59:59", b"999999999d"]
MARKUP = "\"'></textarea></title><x-injected x-injected='1'>{{7*7}}"
FORM = "application/x-www-form-urlencoded"


def encoded(fields):
    return "&".join(f"{name}={quote_from_bytes(value)}" for name, value in fields.items())


def odd_values(name):
    return ODD + (EXTREME_TIMES if name in ("since", "until", "grace") else [])


def not_a_fault(answer):
    assert answer.status_code < 500, f"{answer.request.environ['PATH_INFO']} {answer.request.query_string[:80]}"


@on_both_databases
def test_odd_input_in_any_query_is_no_fault_of_ours(site, admin):
    things = site.furnish()
    endpoint = f"/endpoints/{things.endpoints}"
    beside_filters = {
        "/": "span",
        "/login": "next",
        "/search": "q",
        "/portal/enter": "token",
        "/redeliveries": "endpoint_id cursor",
        "/alerts": "cursor",
        "/deliveries": "cursor message_id",
        "/attempts": "cursor delivery_id",
        "/deliveries.csv": "status_code since",
        "/endpoints/new": "tenant",
        "/event-types/show": "name",
        "/event-types/edit": "name",
        "/event-types/delete": "name",
        endpoint: "test span",
    }
    asked = {(path, name) for path, names in beside_filters.items() for name in names.split()}
    for path in site.paths("console", things).values():
        page = admin.get(path, status="*")
        if page.content_type == "text/html":
            for field in page.html.select("#filters [name], #selection [name]"):
                asked |= {(path.partition("?")[0], name) for name in (field["name"], "cursor")}

    assert len(asked) > 45
    for path, name in sorted(asked):
        for value in odd_values(name):
            required = {"since": b"1h"} if path.endswith("/redeliver") else {}
            not_a_fault(admin.get(f"{path}?{encoded({**required, name: value})}", status="*"))


@on_both_databases
def test_odd_input_in_any_field_of_any_form_is_no_fault_of_ours(site, admin):
    # The short password is refused before the slow hashing.
    valid = {"url": b"http://127.0.0.1/", "tenant": b"acme", "name": b"a-name", "since": b"1h", "password": b"short"}
    token, tried = {"csrf_token": admin.csrf_token.encode()}, set()

    for path in [*site.paths("console", site.furnish()).values(), "/event-types/edit"]:
        page = admin.get(path, status="*")
        names = (
            {field["name"] for field in page.html.select("#form [name]")}
            if page.status_code == 200 and page.content_type == "text/html"
            else set()
        )
        for name in sorted(names - {"csrf_token", "form_id", "password", "password_again", "current"}):
            tried.add(name)
            for value in odd_values(name):
                answer = admin.post(path, encoded({**valid, **token, name: value}), content_type=FORM, status="*")
                assert answer.status_code < 500, (path, name, value[:20])

    assert tried > {"url", "headers", "grace", "payload", "schema", "until", "expires_in", "role", "__start__"}


@on_both_databases
def test_odd_ids_cookies_and_logins_are_no_fault_of_ours(site, admin):
    for value in ODD:
        escaped = quote_from_bytes(value)
        for path in ("endpoints/{}", "messages/{}/payload", "redeliveries/{}", "keys/{}/revoke", "static/{}", "{}"):
            # Without WebTest, whose cookie jar cannot read such a path.
            request = Request.blank("/" + path.format(escaped), cookies=admin.cookies)
            assert request.get_response(site.app).status_code in (400, 404)
        for visitor, fields in ((admin, {"csrf_token": admin.csrf_token.encode()}), (admin, {}), (site.stranger(), {})):
            not_a_fault(visitor.post("/keys/new", encoded({**fields, "form_id": value}), content_type=FORM, status="*"))
        cookie = "".join(f"\\{byte:03o}" for byte in value[:100])
        for name in ("session", "notice", "login", "portal"):
            for path in ("/", "/login", "/portal/lnk_0/endpoints"):
                not_a_fault(site.stranger().get(path, headers={"Cookie": f'webhooks_{name}="{cookie}"'}, status="*"))
    fill(site.stranger().get("/login"), status=422, name="a\x00b", password="a\x00b" * 1000)


def test_a_body_that_no_form_of_ours_sends_is_refused(site, admin):
    token, before = admin.csrf_token, site.everything_stored()
    start = f"csrf_token={token}&tenant=acme&url=http://127.0.0.1/"
    bodies = [
        (f"csrf_token={token}&tenant=acme&__start__=url:mapping&a=b&__end__=url:mapping", FORM),
        (f"{start}&__start__=listed_types:sequence&__start__=:mapping&__end__=&__end__=", FORM),
        (f"{start}&__start__=x:nonsense", FORM),
        (f"{start}&__end__=&__end__=&url=", FORM),
        (f"csrf_token={token}", f"{FORM}; charset=iso-8859-1"),
        (start, "multipart/form-data"),
        (json.dumps({"csrf_token": token}), "application/json"),
    ]

    answers = [
        admin.request(
            "/endpoints/new", method="POST", body=body.encode(), headers={"Content-Type": kind}, expect_errors=True
        )
        for body, kind in bodies
    ]
    for name in ("csrf_token", "url", "description", "signing"):
        fields = {"csrf_token": token, "tenant": "acme", "url": "http://127.0.0.1/"}
        answers.append(admin.post("/endpoints/new", fields, upload_files=[(name, "a.txt", b"text")], status="*"))

    assert [answer.status_code // 100 for answer in answers] == [4] * len(answers)
    assert site.everything_stored() == before


@pytest.mark.parametrize("path", ["/endpoints/new", "/login", "/portal/lnk_0/endpoints/new"])
def test_a_post_that_breaks_off_changes_nothing_and_logs_nothing(site, admin, caplog, path):
    body = f"csrf_token={admin.csrf_token}&tenant=acme&url=http://127.0.0.1/".encode()
    request = Request.blank(path, method="POST", content_type=FORM, cookies=admin.cookies)
    request.environ |= {
        "wsgi.input": io.BytesIO(body),
        "CONTENT_LENGTH": str(len(body) + 9),
        "webob.is_body_seekable": False,
    }
    before = site.everything_stored()

    assert request.get_response(site.app).status_code in (403, 422)
    assert (site.everything_stored(), caplog.text) == (before, "")


def test_stored_and_typed_text_stays_text_on_every_page(site, engine, admin):
    things, customer = site.furnish(), site.customer()
    document = json.dumps({MARKUP: MARKUP}).encode()
    url = "http://127.0.0.1/" + MARKUP.replace(" ", "/")
    engine.do(editing.update_endpoint, things.endpoints, url=url, description=MARKUP, key_id=MARKUP)
    message = site.publish(payload=document, key=MARKUP)
    engine.run(Outcome(ErrorCode.HTTP_STATUS, MARKUP, 500, excerpt=MARKUP))
    things.messages, things.deliveries = message.id, message.deliveries[0].id
    things.keys = site.do(api_keys.create_key, MARKUP)[0].id
    site.do(save_event_type, "invoice.paid", MARKUP, document, None)
    typed = dict.fromkeys(("q", "tenant", "since", "event_type", "status", "name", "cursor", MARKUP), MARKUP)

    shown = set()
    for visitor, area in ((admin, "console"), (customer, "portal")):
        for name, path in site.paths(area, things).items():
            for page in (visitor.get(path, status="*"), visitor.get(path, typed, status="*")):
                if page.content_type == "text/html":
                    html = page.html
                    assert not html.select("x-injected, [x-injected]"), name
                    shown |= {name} if MARKUP in html.get_text() else set()

    assert shown > {"console.endpoint", "console.delivery", "console.attempts", "console.api_keys", "portal.message"}


@pytest.mark.parametrize(
    "payload",
    [
        rb'{"id":1152921506151679042,"sum":19.10,"big":1e999,"id":-0,"text":"\u00e9\"<b>\\"}',
        rb'["\ud83d"]',
        b"9" * 5000,
    ],
    ids=["numbers", "half a surrogate pair", "5,000 digits"],
)
def test_a_payload_is_shown_and_downloaded_token_for_token(site, engine, admin, payload):
    engine.add_endpoint()
    message = site.publish(payload=payload)

    for path in (f"/messages/{message.id}", f"/deliveries/{message.deliveries[0].id}"):
        assert words(admin.get(path), "pre.json").replace(" ", "") == payload.decode()
    download = admin.get(f"/messages/{message.id}/payload")
    assert (download.body, download.content_disposition.partition(";")[0]) == (payload, "attachment")


def test_a_long_payload_is_cut_and_says_so(site, admin):
    page = admin.get(f"/messages/{site.publish(payload=json.dumps('é' * SHOWN_BYTES, ensure_ascii=False).encode()).id}")

    assert "first 65,536 of 131,074 bytes" in words(page)
    assert set(words(page, "pre.json")) == set('"é')
