import json
from functools import partial

import pytest
import trustme

from tests.support.engine import Engine, at_once
from tests.support.network.certificates import identity
from webhooks_admin.db.models import AuditEntry, Endpoint
from webhooks_admin.db.store import SYSTEM
from webhooks_admin.endpoints import creating, lifecycle, validation
from webhooks_admin.endpoints.importing import importer
from webhooks_admin.endpoints.importing.files import read_rows
from webhooks_admin.errors import Unavailable

URL = "https://example.com/hook"
SECRET = "whsec_" + "a" * 32

on_sqlite = pytest.mark.parametrize("backend", ["sqlite"])


@pytest.fixture
def engine(store):
    return Engine(store)


@pytest.fixture
def file(tmp_path):
    def write(*rows):
        (tmp_path / "rows.jsonl").write_text("".join(json.dumps({"tenant": "acme", **row}) + "\n" for row in rows))
        return tmp_path / "rows.jsonl"

    return write


def counts(cli, *arguments):
    return tuple(json.loads(cli("import", *arguments, "--json").stdout).values())


def test_every_field_is_imported_and_a_second_import_changes_nothing(cli, engine, file):
    shown = {
        "kind": "push",
        "uid": "billing",
        "url": URL,
        "description": "Größe",
        "event_types": ["a.*"],
        "signing": "github",
        "key_id": "k",
        "signature_header": "X-Sig",
        "rate_limit_per_minute": 5,
        "timeout": 2.5,
        "ordered": True,
        "template": "{{ payload | tojson }}",
    }
    oauth = {"token_url": URL, "client_id": "a", "client_secret": "b"}
    rest = {"headers": {"X-Key": "1"}, "secret": "any old secret", "accepted_statuses": [409], "oauth": oauth}
    row = shown | rest | {"tls": identity(trustme.CA()), "filter": {"total": {"$gt": 1}}}
    assert set(row) == set(validation.Fields.__annotations__)
    rows = file(row, {"tenant": "globex", "url": URL, "enabled": False, "description": None})

    assert cli("import", rows, "--dry-run").stdout == "Would create 2 endpoints, update 0 and leave 0 unchanged.\n"
    assert engine.rows(Endpoint) == []
    done = cli("import", rows)
    assert (done.stdout, done.stderr) == (
        "Created 2 endpoints, updated 0 and left 0 unchanged.\n",
        "2 of 2: checked\n2 of 2: written\n",
    )
    first, second = engine.rows(Endpoint)
    secrets = engine.store.vault.unseal(first.id, first.sealed)
    assert {name: getattr(first, name) for name in shown} == shown
    assert (secrets.key, secrets.headers, secrets.oauth.client_secret) == (b"any old secret", {"X-Key": "1"}, "b")
    assert (first.accepted_statuses, bool(secrets.tls.key)) == ((409,), True)
    assert json.loads(first.filter) == row["filter"]
    assert (first.enabled, second.enabled, second.tenant) == (True, False, "globex")

    assert counts(cli, rows) == (0, 0, 2)
    assert [endpoint.sealed for endpoint in engine.rows(Endpoint)] == [first.sealed, second.sealed]
    assert [(entry.channel, entry.action) for entry in engine.rows(AuditEntry)] == [("cli", "endpoint.created")] * 2


def test_a_row_changes_the_endpoint_of_its_uid_or_else_of_its_url(cli, engine, file):
    engine.do(lifecycle.delete, engine.add_endpoint(url=URL, uid="gone"))
    named, plain = engine.add_endpoint(uid="a", description="Kept"), engine.add_endpoint(url=URL, uid="b")
    rows = file(
        {"uid": "a", "secret": SECRET},
        {"url": "HTTPS://Example.com:443/hook", "uid": ""},
        {"uid": "gone", "url": f"{URL}2"},
    )
    assert counts(cli, rows, "--dry-run") == counts(cli, rows) == (1, 2, 0)
    assert (engine.endpoint(named).description, engine.endpoint(plain).uid) == ("Kept", "b")
    assert engine.endpoint(named).grace_ends_at is not None
    assert counts(cli, rows) == (0, 0, 3)


@on_sqlite
def test_every_wrong_row_is_named_and_nothing_is_written(cli, engine, file):
    twins = [engine.add_endpoint("twins", URL) for _ in range(2)]
    engine.add_endpoint(url=f"{URL}/old", uid="moving")
    rows = [
        ({"uid": "a", "url": URL}, None),
        ({"uid": " a", "url": f"{URL}2"}, "uid: repeats line 1."),
        ({"url": URL}, "url: repeats line 1"),
        ({"tenant": "twins", "url": URL}, "url: matches 2 endpoints"),
        ({"uid": "moving", "url": f"{URL}/new"}, None),
        ({"url": f"{URL}/old"}, "url: names the same endpoint as line 5."),
        ({"uid": "new"}, "url: is required."),
        ({"url": None}, "url: is required."),
        ({"url": "ftp://nowhere"}, "url: must start with https://"),
        ({"tenant": None, "url": URL}, "tenant: is required."),
        ({"uid": "b", "url": URL, "secret": "hunter2"}, "secret: "),
        ({"uid": "c", "url": URL, "secrets": ""}, "'secrets': is not a known field."),
        ({"uid": "d", "url": URL, "tls": {"cert": ""}}, "tls.cert: is not a known field."),
        ({"uid": "e", "url": URL, "event_types": "a"}, "event_types: expected array | null, got str."),
        ({"uid": "f", "url": URL, "timeout": float("nan")}, "row: is not valid JSON"),
        ({"uid": "g", "url": URL}, None),
        ({"uid": "h", "url": URL}, "tenant: has 3 endpoints already"),
    ]
    refused = cli("import", file(*(row for row, _ in rows)), status=1, max_endpoints_per_tenant=3).stderr
    expected = [f"Line {line}, {fault}" for line, (_, fault) in enumerate(rows, 1) if fault]
    said = [line for line in refused.splitlines() if line.startswith("Line")]
    assert [line[: len(start)] for line, start in zip(said, expected, strict=True)] == expected
    assert refused.endswith("Error: 14 lines are wrong, so nothing was imported.\n")
    assert "hunter2" not in refused
    assert len(engine.rows(Endpoint)) == len(twins) + 1


def test_a_repeat_finishes_an_interrupted_import(cli, engine, file, monkeypatch):
    rows, add = file(*({"url": f"{URL}/{n}"} for n in range(5))), creating.add_endpoints

    def fail_in_the_second_chunk(tx, drafts):
        add(tx, drafts)
        if drafts[0].url.endswith("2"):
            raise Unavailable("The database is gone.")

    monkeypatch.setattr(importer, "CHUNK", 2)
    with monkeypatch.context() as outage:
        outage.setattr(creating, "add_endpoints", fail_in_the_second_chunk)
        assert "run the same command again to finish" in cli("import", rows, status=1).stderr
    assert counts(cli, rows) == (3, 0, 2)
    assert [endpoint.url for endpoint in engine.rows(Endpoint)] == [f"{URL}/{n}" for n in range(5)]


def test_imports_that_run_at_once_add_each_endpoint_once(store, engine, file):
    rows = file({"url": URL}, {"uid": "a", "url": f"{URL}2"})
    plans = [importer.plan(store, list(read_rows(rows))) for _ in range(2)]
    done = at_once(*(partial(importer.apply, store, SYSTEM, plan) for plan in plans))
    assert sorted(each["created"] for each in done) == [0, 2]
    assert len(engine.rows(Endpoint)) == 2


@on_sqlite
def test_a_pull_endpoint_is_imported_by_its_uid_beside_endpoints_that_are_known_by_url(cli, engine, file):
    rows = file({"kind": "Pull", "uid": "laptop", "url": None}, {"url": URL})
    assert "no pull tokens yet" in cli("import", rows).stderr
    assert counts(cli, rows) == (0, 0, 2)
    assert [(endpoint.kind, endpoint.url) for endpoint in engine.rows(Endpoint)] == [("pull", ""), ("push", URL)]

    wrong = file({"kind": "pull"}, {"kind": "push", "uid": "laptop"})
    faults = importer.plan(engine.store, list(read_rows(wrong))).faults
    assert [fault.detail.partition(":")[0] for fault in faults] == ["uid", "kind"]


@on_sqlite
def test_a_fault_after_a_cell_of_several_lines_is_given_its_row_in_the_spreadsheet_too(cli, store, tmp_path):
    rows = ["Our endpoints", "tenant,url,description,timeout", f'acme,{URL},"a\nb\nc",', f"acme,{URL}/2,,soon", ""]
    rows += [f"acme,{URL}/3,,", f"acme,{URL}/3,,", "Total,,,30"]
    (tmp_path / "rows.csv").write_text("\n".join(rows))
    said = cli("import", tmp_path / "rows.csv", status=1).stderr
    assert "Line 6 (row 4 in a spreadsheet), timeout:" in said
    assert "Line 9 (row 7 in a spreadsheet), url: repeats line 8 (row 6 in a spreadsheet)" in said
    assert "Line 10 (row 8 in a spreadsheet), url: is required" in said


@on_sqlite
def test_what_a_database_exports_as_json_is_read_or_refused(cli, engine, file):
    assert counts(cli, file({"url": URL, "enabled": 0, "ordered": 1, "rate_limit_per_minute": 60.0})) == (1, 0, 0)
    [endpoint] = engine.rows(Endpoint)
    assert (endpoint.enabled, endpoint.ordered, endpoint.rate_limit_per_minute) == (False, True, 60)
    for name, as_text in {
        "filter": '{"a": 1}',
        "event_types": '["a"]',
        "headers": '{"A": "1"}',
        "enabled": "f",
    }.items():
        assert f"Line 1, {name}:" in cli("import", file({"url": URL, name: as_text}), status=1).stderr
