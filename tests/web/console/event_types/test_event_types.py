from tests.support.web.console import fill, marked, on_both_databases, press, words

SCHEMA = '{"type": "object", "required": ["id"]}'


@on_both_databases
def test_a_type_that_registered_itself_is_described_tested_and_deleted(site, engine, admin):
    endpoint = f"/endpoints/{engine.add_endpoint()}"
    site.publish(event_type="..")
    form = press(press(admin.get("/event-types?q=."), ".."), "Edit")

    saved = fill(form, description="Two dots.", example='{"id": 1152921506151679042}', schema=SCHEMA).follow()

    assert words(admin.get("/event-types"), "tbody") == ".. Two dots. Example Schema"
    sent = fill(admin.get(f"{endpoint}/test"), event_type="..").follow()
    assert "1152921506151679042" in words(press(sent, "Follow it"), "pre.json")
    assert "No event types yet" in press(press(saved, "Delete"), "Delete event type")


def test_a_refused_type_keeps_what_was_typed_and_marks_the_field(site, admin):
    site.publish(event_type="taken")
    good = {"name": "invoice.paid", "description": "Paid.", "example": '{"id": 1}', "schema": SCHEMA}
    mistakes = [("name", "a b"), ("name", " taken"), ("example", "{oops"), ("example", "{}"), ("schema", '{"type": 1}')]

    for field, typed in mistakes:
        page = fill(admin.get("/event-types/edit"), status=422, **{**good, field: typed})

        assert list(marked(page)) == [field]
        assert {name: page.forms["form"][name].value for name in good} == {**good, field: typed.strip()}
