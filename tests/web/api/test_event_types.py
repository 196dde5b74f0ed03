SCHEMA = {"properties": {"lines": {"items": {"required": ["sku"]}}}}


def test_types_register_themselves_and_list_newest_first(api):
    api.post("/messages/batch", {"messages": [{"tenant": "t", "event_type": n, "payload": 1} for n in "bca"]}, 202)
    api.publish(event_type="a.new")
    assert api.ids("/event-types", "name") == ["a.new", "c", "b", "a"]


def test_a_saved_schema_refuses_payloads_by_path_until_it_is_removed(api):
    saved = api.call("PUT", "/event-types/invoice.paid", {"description": "Paid.", "example": {}, "schema": SCHEMA})
    assert api.get("/event-types/invoice.paid") == saved
    assert (saved["description"], saved["example"], saved["schema"]) == ("Paid.", {}, SCHEMA)
    broken = {"lines": [{"sku": 1}, {}]}
    assert api.publish(broken, status=422)["field"] == "payload.lines[1]"
    assert api.ids("messages") == []

    emptied = api.call("PUT", "/event-types/invoice.paid", {"schema": None})
    assert emptied == {**saved, "description": "", "example": None, "schema": None}
    api.publish(broken)


def test_a_deleted_type_is_not_found(api):
    api.publish()
    api.call("DELETE", "/event-types/invoice.paid", status=204)
    for name in ("invoice.paid", "a%00b"):
        api.get(f"/event-types/{name}", 404)
        api.call("DELETE", f"/event-types/{name}", status=404)
