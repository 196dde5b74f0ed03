import pytest
from webtest import TestResponse

from webhooks_admin.web.console.forms import Form, Group, Schema, nodes
from webhooks_admin.web.request import Request

MORE = Group("More", on_demand=True)


class Options(Schema):
    name = nodes.Text()
    limit = nodes.WholeNumber(group=MORE)
    method = nodes.Choice(group=MORE, options={"basic": "Basic", "post": "Post"}, default="basic")
    ordered = nodes.Checkbox(group=MORE)


@pytest.mark.parametrize(
    ("stored", "typed", "is_open"),
    [
        ({"name": "a", "limit": None, "method": "basic", "ordered": False}, None, False),
        ({"limit": 0}, None, True),
        ({"method": "post"}, None, True),
        ({"ordered": True}, None, True),
        ({}, {"limit": "many"}, True),
        ({}, {"name": "a", "limit": "", "method": "basic"}, False),
    ],
)
def test_a_group_on_demand_is_open_when_a_field_in_it_has_a_value_or_a_fault(site, stored, typed, is_open):
    request = Request.blank("/", POST=typed)
    request.registry = site.app.registry
    form = Form(Options(), request, stored)

    form.submit(lambda values: None)

    [group] = TestResponse(str(form.render())).html.select("details")
    assert [control["name"] for control in group.select("[name]")] == ["limit", "method", "ordered"]
    assert group.has_attr("open") == is_open
