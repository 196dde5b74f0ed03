import pytest

from tests.support.event_types import save_event_type
from tests.support.publishing import publish_message
from webhooks_admin.access import audit_log
from webhooks_admin.errors import Invalid
from webhooks_admin.event_types import catalogue
from webhooks_admin.publishing import publisher

NEEDS_ID = b'{"required": ["id"]}'


def save(store, name="invoice.paid", **details):
    with store.write() as tx:
        return save_event_type(tx, name, **details)


def publish(store, payload=b"{}"):
    with store.write() as tx:
        publish_message(tx, publisher.NewMessage("acme", "invoice.paid", payload))


def listed(store):
    with store.read() as tx:
        return [(row.name, row.description, row.example, row.schema) for row in catalogue.find_event_types(tx).items]


def test_documents_are_kept_as_they_were_written_and_publishing_leaves_them(store):
    save(store, " invoice.paid ", description=" Paid. ", example=b'\xef\xbb\xbf{"id":  1.10}\r\n', schema=b" \n")
    publish(store)
    assert listed(store) == [("invoice.paid", "Paid.", b'{"id":  1.10}', None)]


def test_a_refused_change_leaves_the_entry_as_it_was(store):
    save(store, schema=NEEDS_ID)
    for details, field in [
        ({"name": "invoice.*"}, "name"),
        ({"description": "\x00"}, "description"),
        ({"example": b"{"}, "example"),
        ({"schema": b"{'type': 'object'}"}, "schema"),
        ({"schema": b'{"required": "id"}'}, "schema.required"),
        ({"schema": b'{"items": false}', "example": b"[1]"}, "example[0]"),
    ]:
        with pytest.raises(Invalid) as refused:
            save(store, **details)
        assert refused.value.field == field
    assert listed(store) == [("invoice.paid", "", None, NEEDS_ID)]


def test_another_process_enforces_a_new_schema_within_a_second(make_store, clock):
    here, there = make_store(), make_store()
    save(here)
    publish(there)
    save(here, schema=NEEDS_ID)
    clock.advance(1)
    with pytest.raises(Invalid, match='"id" is a required property'):
        publish(there)


def test_a_deleted_type_comes_back_without_its_schema_and_both_changes_are_logged(store):
    save(store, schema=NEEDS_ID)
    publish(store, b'{"id": 1}')
    with store.write() as tx:
        catalogue.delete_event_type(tx, "invoice.paid")
    publish(store)
    assert listed(store) == [("invoice.paid", "", None, None)]
    with store.read() as tx:
        assert [(entry.action, entry.detail) for entry in audit_log.list_entries(tx, None).items] == [
            ("event_type.deleted", "invoice.paid"),
            ("event_type.saved", "invoice.paid (with a schema)"),
        ]
