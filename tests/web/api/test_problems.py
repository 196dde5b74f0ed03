import io

import pytest
from webtest import TestRequest as Request

from tests.support.servers import database_name
from webhooks_admin.publishing import publisher

MESSAGE = b'{"event_type": "a", "payload": 1}'

on_sqlite = pytest.mark.parametrize("backend", ["sqlite"])


class Endless(io.RawIOBase):
    taken = 0

    def readable(self):
        return True

    def readinto(self, buffer):
        buffer[:] = b" " * len(buffer)
        self.taken += len(buffer)
        return len(buffer)


def publish_stream(api, stream, **environ):
    environ |= {"REQUEST_METHOD": "POST", "HTTP_AUTHORIZATION": f"Bearer {api.key}", "wsgi.input": stream}
    return Request.blank("/api/v1/tenants/acme/messages", environ).get_response(api.app.app)


@on_sqlite
def test_an_unknown_route_is_a_problem_document(api):
    for path in ("/api", "/api/", "/api/v2/tenants", "/api/v1/tenants/acme/hooks", "/api/v1/tenants/%ff/endpoints"):
        response = api.app.post(path, status=404)
        assert (response.content_type, response.json["code"]) == ("application/problem+json", "not_found")


@on_sqlite
def test_other_paths_keep_their_own_errors(api):
    assert api.app.get("/apiary", expect_errors=True).content_type != "application/problem+json"


@on_sqlite
def test_a_wrong_method_is_told_the_right_ones(api):
    response = api.send("PUT", "endpoints")
    assert (response.status_code, response.json["code"]) == (405, "method_not_allowed")
    assert response.headers["Allow"] == "POST, GET"
    assert api.send("HEAD", "endpoints").status_code == 200


def test_a_bad_body_is_refused_with_its_cause(api):
    for body, status, detail in [
        (MESSAGE[:-1], 400, "body: is not JSON in UTF-8: input data was truncated."),
        (b'{"event_type": "\xe9", "payload": 1}', 400, "body: is not JSON in UTF-8: invalid utf-8 encoded string."),
        (b'{"event_type": "a", "payload": "\xe9"}', 422, "payload: is not UTF-8 (byte 1)."),
        (b"", 422, "event_type: is required."),
        (b"[]", 422, "body: expected object, got array."),
        (b'{"event_type": 1, "payload": 1}', 422, "event_type: expected str, got int."),
        (b'{"eventType": "a", "payload": 1}', 422, "eventType: is not a known field."),
    ]:
        assert api.post("messages", body, status)["detail"] == detail
    for tenant in ("a%20b", "a%00", "x" * 129, "_system"):
        assert api.post(f"/tenants/{tenant}/messages", MESSAGE, 422)["field"] == "tenant"
    assert api.ids("/tenants") == []


@on_sqlite
def test_spoiled_json_is_refused_with_what_stands_there(api):
    for body, fault in [
        (b"event_type=a&payload=1", "invalid character (byte 0), near 'event_type=a'"),
        (MESSAGE.decode().encode("utf-16"), r"""invalid character (byte 0), near '{\x00"\x00e\x00v\x00e\x00'"""),
        (b'{"event_type": "a", "payload": NaN}', """invalid character (byte 31), near ' "payload": NaN}'"""),
        (b'{"payload": 1, // the id\n}', r"""object keys must be strings (byte 15), near 'ayload": 1, // the id\n}'"""),
        ("{“payload”: 1}".encode(), """object keys must be strings (byte 1), near '{“payload'"""),
    ]:
        assert api.post("messages", body, 400)["detail"] == f"body: is not JSON in UTF-8: {fault}."


@on_sqlite
def test_a_body_may_have_a_byte_order_mark_and_any_content_type(api):
    for content_type in ("application/json; charset=utf-8", "application/x-www-form-urlencoded", "text/plain"):
        api.post("messages", b"\xef\xbb\xbf" + MESSAGE + b"\r\n", 202, {"Content-Type": content_type})
    assert len(api.ids("messages")) == 3


@on_sqlite
def test_an_option_that_would_be_ignored_is_refused(api):
    endpoint = f"endpoints/{api.add_endpoint()['id']}"
    assert api.post(f"{endpoint}/disable", {"dry_run": True}, 422)["field"] == "dry_run"
    assert api.post(f"{endpoint}/redeliver-failed?dry_run=true", {"since": "1d"}, 422)["field"] == "dry_run"
    assert api.get(endpoint)["enabled"]


@on_sqlite
def test_a_body_that_states_too_great_a_length_is_not_read(api):
    stream = Endless()
    response = publish_stream(api, stream, CONTENT_LENGTH=str(1 << 40))
    assert (response.status_code, response.json["code"], stream.taken) == (413, "payload_too_large", 0)


@on_sqlite
def test_a_chunked_body_is_read_only_as_far_as_the_limit(api):
    chunked, stream = {"wsgi.input_terminated": True}, Endless()
    assert publish_stream(api, io.BytesIO(MESSAGE), **chunked).status_code == 202
    assert publish_stream(api, stream, **chunked).status_code == 413
    assert stream.taken == (2 << 20) + 1


@on_sqlite
def test_a_body_that_ends_early_is_not_published(api):
    response = publish_stream(api, io.BytesIO(MESSAGE), CONTENT_LENGTH=str(len(MESSAGE) + 1))
    assert (response.status_code, response.json["detail"]) == (400, "body: it was cut short.")


@pytest.mark.parametrize("backend", ["postgresql"])
def test_a_database_outage_is_a_503_that_names_the_database_only_in_the_log(api, postgres, caplog):
    name = database_name(api.store.settings.database_url)
    postgres.query(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    postgres.query(f"SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = '{name}'")
    response = api.send("POST", "messages", MESSAGE)
    assert (response.status_code, response.json["code"], response.headers["Retry-After"]) == (503, "unavailable", "5")
    assert name in caplog.text
    assert name not in response.text

    postgres.query(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    api.publish()


@on_sqlite
def test_a_fault_of_our_own_is_logged_and_not_shown(api, monkeypatch, caplog):
    monkeypatch.setattr(publisher, "add_deliveries", lambda *_: 1 / 0)
    problem = api.publish(status=500)
    assert (problem["code"], problem["detail"]) == ("unexpected", "The server failed; its log has the cause.")
    assert "ZeroDivisionError" in caplog.text
    assert api.ids("messages") == []
