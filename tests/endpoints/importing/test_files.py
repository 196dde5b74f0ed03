import csv
import io
import json
import subprocess

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from webhooks_admin.endpoints.importing import csv_cells
from webhooks_admin.endpoints.importing.files import Fault, Row, read_rows
from webhooks_admin.errors import Refused

URL = "https://example.com/hook"
FIELDS = {"url": URL, "event_types": ["a.*", "b"], "description": "Größe; 1,5"}
CLEAN = f'tenant,url,event_types,description\nacme,{URL},"a.*,b","Größe; 1,5"\n'


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("imports")

    def read(content, name="rows.csv"):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_rows(folder / name))

    return read


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (CLEAN, 2),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), 2),
        (CLEAN.replace("\n", "\r").rstrip(), 2),
        (f'Tenant;URL;Event Types;DESCRIPTION;\nacme;{URL};a.*, b;"Größe; 1,5";\n', 2),
        (f"tenant\turl\tevent-types\tdescription\tsecret\nacme\t{URL}\ta.* b\tGröße; 1,5\t\n", 2),
        (f'"tenant", "url", event_types , description\n acme , {URL}, "[""a.*"", ""b""]", "Größe; 1,5"\n', 2),
        ('sep=,\n"Endpoints, by tenant",,,\n,,,\n' + CLEAN.replace("\n", "\n , ,,\n\n"), 7),
    ],
)
def test_a_csv_reads_the_same_however_a_spreadsheet_saved_it(read, text, line):
    assert read(text, "Rows.CSV") == [Row(line, "acme", True, FIELDS)]


def test_cells_are_read_as_their_fields_need(read):
    header = (
        "tenant;uid;enabled;ordered;rate_limit_per_minute;timeout;accepted_statuses;OAuth.Client ID;headers.X-Key;tls"
    )
    [row] = read(f'{header}\n007;0012;FALSE;yes;1 000;2.5;302, 409;me;1;"{{""ca"": ""PEM""}}"\n')
    assert row[:3] == (2, "007", False)
    assert row.fields == {
        "uid": "0012",
        "ordered": True,
        "rate_limit_per_minute": 1000,
        "timeout": 2.5,
        "accepted_statuses": [302, 409],
        "oauth": {"client_id": "me"},
        "headers": {"X-Key": "1"},
        "tls": {"ca": "PEM"},
    }


@pytest.mark.parametrize("cells", ["1200.0;2,5", "1\xa0200;2,50", "1\u202f200,00;2,5 s", "1,200.00;2.50"])
def test_numbers_may_be_written_as_other_countries_and_programs_do(read, cells):
    [row] = read(f"tenant;uid;rate_limit_per_minute;timeout\nacme;a;{cells}\n")
    assert row.fields == {"uid": "a", "rate_limit_per_minute": 1200, "timeout": 2.5}


@pytest.mark.parametrize(
    ("text", "line", "start"),
    [
        ("Title\ntenant,url,secrets\n", 2, "'secrets': is not a known field."),
        (f"acme,{URL}\ntenant,url\nzeta,{URL}\n", 2, "header: has endpoints above it"),
        ("tenant,url,URL\n", 1, "URL: has two columns."),
        ("tenant,url,tls,tls.ca\n", 1, "tls.ca: has two columns."),
        ("tenant,url,event_types\nacme,u,a,b\n", 2, "column 4: has no name"),
        ('tenant,url,description\nacme,u,"two\nlines"\nacme,u,"never closed\nacme,u,x\n', 4, "row: is not valid CSV"),
        ("tenant;url;rate_limit_per_minute\nacme;u;1.000\n", 2, "rate_limit_per_minute: '1.000' is not a whole"),
        ("tenant;url;timeout\nacme;u;2,500\n", 2, "timeout: '2,500' is not a duration"),
        ("tenant,url\n1.23E+11,u\n", 2, "tenant: looks like a number that a spreadsheet"),
    ],
)
def test_what_is_ambiguous_in_a_csv_is_named_with_its_line(read, text, line, start):
    [fault] = [entry for entry in read(text) if isinstance(entry, Fault)]
    assert (fault.line, fault.detail[: len(start)]) == (line, start)


@pytest.mark.parametrize("options", [["--csv"], ["--no-align"], ["--no-align", "--field-separator=\t"]])
def test_what_psql_prints_is_read_as_it_is(read, postgres, options):
    query = f"""SELECT 'acme' AS tenant, '{URL}' AS url, false AS enabled, true AS ordered, NULL AS secret,
        ARRAY['a.*', 'b'] AS event_types, ARRAY[302, 409] AS accepted_statuses, interval '60.5 s' AS timeout,
        '{{"X-Key": "1"}}'::jsonb AS headers"""
    [row] = read(subprocess.check_output([postgres.programs / "psql", "-X", *options, "-c", query, postgres.url()]))
    fields = {"url": URL, "ordered": True, "event_types": ["a.*", "b"], "accepted_statuses": [302, 409]}
    assert row == Row(2, "acme", False, fields | {"timeout": 60.5, "headers": {"X-Key": "1"}})


def test_a_switch_may_be_spelt_in_every_usual_way(read):
    cells = ["t", "T", "y", "yes", "on", "1", "TRUE", "f", "F", "n", "No", "off", "0", "False"]
    rows = read("tenant,url,enabled\n" + "".join(f"acme,u,{cell}\n" for cell in cells))
    assert [row.enabled for row in rows] == [True] * 7 + [False] * 7


@pytest.mark.parametrize("null", ["NULL", "\\N", "(null)", "[NULL]", "<null>"])
def test_a_databases_null_is_an_empty_cell(read, null):
    header = "tenant,url,uid,event_types,secret,template,description,timeout,enabled,headers.X-Key,oauth.scope"
    assert read(f"{header}\nacme,{URL}{f',{null}' * 9}\n") == [Row(2, "acme", True, {"url": URL})]


@pytest.mark.parametrize(
    ("column", "cell", "expected"),
    [
        ("event_types", '"{a.*,""b""}"', ["a.*", "b"]),
        ("event_types", "{}", []),
        ("event_types", "null.created", ["null.created"]),
        ("secret", '="0071820400"', "0071820400"),
        ("secret", "7182041234567891", "7182041234567891"),
        ("secret", "12345e678", "12345e678"),
        ("description", "None", "None"),
    ],
)
def test_cells_are_read_as_databases_and_spreadsheets_mean_them(read, column, cell, expected):
    assert read(f"tenant,url,{column}\nacme,u,{cell}\n") == [Row(2, "acme", True, {"url": "u", column: expected})]


@pytest.mark.parametrize(
    ("column", "cell", "cause"),
    [
        ("secret", "7.18204E+15", "a spreadsheet has rounded"),
        ("secret", "7,18204e+15", "a spreadsheet has rounded"),
        ("secret", "718204123456789000", "a spreadsheet has rounded"),
        ("headers.X-Key", "1E+20", "a spreadsheet has rounded"),
        ("oauth.client_id", "7.18204E+15", "a spreadsheet has rounded"),
        ("uid", "17.0", "a decimal point"),
        ("secret", "\\x7365637265743132", "in hexadecimal"),
        ("event_types", "null", "a missing value"),
        ("event_types", "{NULL}", "a missing value"),
        ("event_types", "None", "a missing value"),
        ("uid", "nan", "a missing value"),
        ("template", "null", "a missing value"),
        ("headers.X-Key", "#N/A", "a missing value"),
        ("secret", "#VALUE!", "a missing value"),
    ],
)
def test_a_cell_that_an_export_has_spoiled_is_refused_by_name(read, column, cell, cause):
    [fault] = read(f"tenant;url;{column}\nacme;u;{cell}\n")
    assert (fault.line, fault.detail.partition(":")[0], cause in fault.detail) == (2, column, True)
    assert column != "secret" or cell not in fault.detail


def test_a_long_number_may_end_in_zeros_where_its_column_shows_that_nothing_was_rounded(read):
    rows = read("tenant,url,secret\na,u,7182041234567890\nb,u,7182041234567891\n")
    assert [row.fields["secret"] for row in rows] == ["7182041234567890", "7182041234567891"]


@given(
    st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\r\0")).map(str.strip), st.sampled_from(",;\t")
)
def test_any_text_survives_a_cell(read, description, separator):
    assume(csv_cells.content(description) == description)
    written = io.StringIO()
    csv.writer(written, delimiter=separator).writerows([("description", "tenant", "url"), (description, "acme", URL)])
    [row] = read(written.getvalue())
    assert row.fields.get("description", "") == description


def test_json_lines_may_have_a_mark_blank_lines_and_any_letter_case(read):
    text = '\ufeff\r\n{"Tenant": " acme", "URL": "u", "description": "a\u2028b"}\r\n  \r\n[]\n'
    assert read(text, "rows.jsonl") == [
        Row(2, "acme", True, {"url": "u", "description": "a\u2028b"}),
        Fault(4, "row: expected object, got array."),
    ]


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        (CLEAN, "rows.xlsx", "must end in"),
        (CLEAN.encode("cp1252"), "rows.csv", "not UTF-8"),
        ("a,b", "rows.csv", "no header"),
        (json.dumps([FIELDS] * 9), "rows.jsonl", "one JSON array"),
        (json.dumps([FIELDS] * 9, indent=2), "rows.jsonl", "one JSON array"),
        (f"{json.dumps(FIELDS, indent=2)}\n" * 2, "rows.jsonl", "several lines each"),
        (CLEAN, "rows.jsonl", "end its name in .csv"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(read, content, name, cause):
    with pytest.raises(Refused) as refusal:
        read(content, name)
    assert cause in refusal.value.detail
