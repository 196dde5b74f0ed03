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


def test_strict_event_types_refuse_an_unknown_type_but_not_the_repeat_of_an_accepted_message(make_api):
    api = make_api(strict_event_types=True)
    assert api.publish(status=422)["detail"].startswith("event_type: 'invoice.paid' is not in the catalogue.")
    api.call("PUT", "/event-types/invoice.paid")
    first = api.publish(key="k")
    batch = [{"tenant": "acme", "event_type": name, "payload": 1} for name in ("invoice.paid", "invoice.piad")]
    assert api.post("/messages/batch", {"messages": batch}, 422)["index"] == 1

    api.call("DELETE", "/event-types/invoice.paid", status=204)
    assert api.publish(key="k") == first
    assert (api.ids("/event-types", "name"), api.ids("messages")) == ([], [first["id"]])


def test_a_tenants_key_that_guesses_an_undescribed_type_gets_neither_its_example_nor_its_schema(api):
    entry = {"example": {"plan": "unannounced"}, "schema": {"title": "unannounced"}}
    api.call("PUT", "/event-types/draft", entry)
    acme, endpoint = api.with_key("acme"), api.add_endpoint()["id"]

    def learnt_by(key):
        test = key.post(f"endpoints/{endpoint}/test", {"event_type": "draft"}, 202)
        paths = (f"messages/{test['id']}/payload", "/event-types/draft", "/event-types")
        return ["unannounced" in str(key.get(path)) for path in paths]

    assert (learnt_by(acme), learnt_by(api)) == ([False] * 3, [True] * 3)
    api.call("PUT", "/event-types/draft", {**entry, "description": "Announced."})
    assert learnt_by(acme) == [True] * 3
