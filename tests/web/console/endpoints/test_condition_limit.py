import json

from tests.support.web.console import fill, marked, on_both_databases
from webhooks_admin.db.models import Endpoint


@on_both_databases
def test_the_portal_marks_the_filter_that_would_pass_the_limit(site):
    site.engine.add_endpoints(["acme"] * 10, filter=json.dumps({f"key{number}": 1 for number in range(50)}))
    endpoint_id, customer = site.engine.add_endpoint(), site.customer()
    values = {"url": "http://127.0.0.1/hook", "filter": '{"one": "more"}'}

    for path in ("/portal/endpoints/new", f"/portal/endpoints/{endpoint_id}/edit"):
        assert "more than 500 conditions" in marked(fill(customer.get(path), status=422, **values))["filter"]

    assert len(site.engine.rows(Endpoint, Endpoint.filter.is_not(None))) == 10
    fill(site.operator().get(f"/endpoints/{endpoint_id}/edit"), **values)
    assert site.engine.endpoint(endpoint_id).filter
