"""A header's hidden value does not follow an endpoint's URL to another origin, whichever way the URL is changed."""

import json

import pytest

from webhooks_admin.db.store import SYSTEM
from webhooks_admin.endpoints.importing import importer
from webhooks_admin.endpoints.importing.files import read_rows

STORED = {"X-Token": "hunter2", "X-Other": "hunter3"}
ELSEWHERE = ["http://127.0.0.2/hook", "http://127.0.0.1:81/hook", "https://127.0.0.1/hook"]


@pytest.fixture(params=["PATCH", "PUT", "import"])
def change(request, api, tmp_path):
    """Changes the endpoint `shop`, and returns why that was refused, or None."""
    api.add_endpoint(uid="shop", headers=STORED)

    def through_the_api(**fields):
        answer = api.send(request.param, "endpoints/shop", fields)
        assert answer.status_code in (200, 422)
        return answer.json.get("detail")

    def by_import(**fields):
        (file := tmp_path / "rows.jsonl").write_text(json.dumps({"tenant": "acme", "uid": "shop", **fields}))
        planned = importer.plan(api.store, list(read_rows(file)))
        if planned.faults:
            return planned.faults[0][1]
        importer.apply(api.store, SYSTEM, planned)
        return None

    return by_import if request.param == "import" else through_the_api


@pytest.fixture
def stored(api, engine):
    def read():
        endpoint = engine.endpoint(api.get("endpoints/shop")["id"])
        return endpoint.url, api.store.vault.unseal(endpoint.id, endpoint.sealed).headers

    return read


def test_a_new_origin_is_refused_while_a_value_is_left_out_or_masked(change, stored):
    for url in ELSEWHERE:
        assert "given again, or its header removed: 'X-Token', 'X-Other'" in change(url=url)
        assert "removed: 'x-other'." in change(url=url, headers={"X-Token": "new", "x-other": " *** "})
    assert stored() == ("http://127.0.0.1/hook", STORED)


def test_the_same_origin_keeps_the_values_and_a_new_one_takes_new_values_or_none(change, stored):
    for fields, headers in [
        ({"url": "http://127.0.0.1:80/other"}, STORED),
        ({"url": "http://127.0.0.1/third", "headers": {"X-Token": "***"}}, {"X-Token": "hunter2"}),
        ({"url": ELSEWHERE[0], "headers": {"X-Token": "new"}}, {"X-Token": "new"}),
        ({"url": ELSEWHERE[1], "headers": {}}, {}),
        ({"url": ELSEWHERE[2]}, {}),
    ]:
        assert change(**fields) is None
        assert stored() == (fields["url"], headers)
