import socket

from webhooks_admin.retention import pruning

PAYLOADS = [
    b'{"b": 1.10,\r\n\t"a": 2, "a": 1152921506151679042}',
    '"caf\\u00e9 café \\/ 😀"'.encode(),
    b"null",
    b"-0.0E+999",
    b"9" * 5000,
    rb'{"nul": "\u0000", "cut emoji": "\ud83d", "whole": "\ud83d\ude00", "no escape": "\\ud83d"}',
    b"[" * 256 + b"]" * 256,
]


def entry(tenant="acme", payload=1, **fields):
    return {"tenant": tenant, "event_type": "invoice.paid", "payload": payload, **fields}


def test_a_message_names_a_delivery_for_each_endpoint_that_wants_it(api):
    wanting = api.add_endpoint(event_types=["invoice.*"])
    api.add_endpoint(event_types=["user.created"])
    message = api.publish()
    assert message == {
        "id": message["id"],
        "tenant": "acme",
        "event_type": "invoice.paid",
        "tags": [],
        "ordering_key": None,
        "traceparent": None,
        "created_at": api.store.clock.now.isoformat().replace("+00:00", "Z"),
        "payload_pruned": False,
        "retracted": False,
        "deliveries": [{"id": api.ids("deliveries")[0], "endpoint_id": wanting["id"], "status": "pending"}],
    }
    assert api.get(f"messages/{message['id']}") == message


def test_a_payload_keeps_its_bytes_alone_and_in_a_batch(api):
    alone = [api.post("messages", b'{"payload": %b, "event_type": "a"}' % payload, 202) for payload in PAYLOADS]
    entries = b",".join(b'{"tenant": "acme", "event_type": "a", "payload": %b}' % payload for payload in PAYLOADS)
    batched = api.post("/messages/batch", b'{"messages": [%b]}' % entries, 202)["data"]
    assert [api.send("GET", f"messages/{message['id']}/payload").body for message in alone + batched] == PAYLOADS * 2


def test_a_repeat_answers_with_the_first_message_and_another_payload_is_a_conflict(api):
    api.add_endpoint()
    first = api.publish(key="order-1")
    assert api.publish(key="order-1") == first
    conflict = api.publish(2, key="order-1", status=409)
    assert (conflict["code"], conflict["detail"].partition(":")[0]) == ("idempotency_conflict", "Idempotency-Key")
    assert len(api.ids("deliveries")) == 1


def test_a_key_is_the_same_in_a_header_a_batch_and_a_filter(api):
    api.publish()
    first = api.publish(key="bestellung-ä".encode().decode("latin-1"))
    assert api.post("/messages/batch", {"messages": [entry(idempotency_key="bestellung-ä")]}, 202)["data"] == [first]
    assert api.ids("messages?idempotency_key=bestellung-%C3%A4") == [first["id"]]
    assert api.publish(key="\xff", status=422)["field"] == "Idempotency-Key"


def test_an_ordering_key_is_trimmed_and_kept_alone_and_in_a_batch(api):
    alone = api.post("messages", {"event_type": "a", "payload": 1, "ordering_key": " bestellung ä "}, 202)
    batch = [entry(ordering_key=key) for key in ("k" * 255, " ", None)]
    published = [alone, *api.post("/messages/batch", {"messages": batch}, 202)["data"]]
    assert [message["ordering_key"] for message in published] == ["bestellung ä", "k" * 255, None, None]
    assert [api.get(f"messages/{message['id']}") for message in published] == published
    for bad in ("k" * 256, "\x00", 7):
        refusal = api.post("/messages/batch", {"messages": [entry(), entry(ordering_key=bad)]}, 422)
        assert refusal["field"] == "messages[1].ordering_key"


def test_a_batch_refuses_a_header_key_that_would_not_protect_it(api):
    problem = api.post("/messages/batch", {"messages": [entry()]}, 422, {"Idempotency-Key": "batch-1"})
    assert problem["field"] == "Idempotency-Key"
    assert api.ids("messages") == []


def test_a_batch_answers_in_order_and_lists_newest_first(api):
    published = api.post("/messages/batch", {"messages": [entry(payload=n) for n in range(5)]}, 202)["data"]
    assert [api.get(f"messages/{message['id']}/payload") for message in published] == [0, 1, 2, 3, 4]
    assert api.ids("messages") == [message["id"] for message in reversed(published)]
    assert api.post("/messages/batch", {"messages": []}, 202) == {"data": []}


def test_one_bad_entry_refuses_the_batch_by_its_index(make_api):
    api = make_api(max_payload_bytes=5000)
    api.publish(key="used")
    for bad, status, field in [
        (entry(event_type="no spaces"), 422, "event_type"),
        (entry(tenant="_system"), 422, "tenant"),
        (entry(tenant=7), 422, "tenant"),
        (entry(evnt=1), 422, "evnt"),
        ({"tenant": "acme", "event_type": "a"}, 422, "payload"),
        (entry(idempotency_key="k" * 256), 422, "idempotency_key"),
        (entry(idempotency_key="\ud83d"), 422, "idempotency_key"),
        (entry(payload="x" * 5000), 413, "payload"),
        (entry(payload=2, idempotency_key="used"), 409, "idempotency_key"),
    ]:
        problem = api.post("/messages/batch", {"messages": [entry(), bad, entry()]}, status)
        assert problem["detail"].startswith(f"messages[1].{field}: ")
        assert (problem["field"], problem["index"]) == (f"messages[1].{field}", 1)
    assert api.with_key("globex").post("/messages/batch", {"messages": [entry()]}, 404)["index"] == 0
    whole = api.post("/messages/batch", {"messages": [entry()] * 1001}, 422)
    assert (whole["field"], "index" in whole) == ("messages", False)
    assert len(api.ids("messages")) == 1


def test_nesting_past_the_limit_is_refused_by_field_however_deep(api):
    for depth in (257, 200_000):
        deep = b"[" * depth + b"]" * depth
        assert api.post("messages", b'{"event_type": "a", "payload": %b}' % deep, 422)["field"] == "payload"
        entries = [b'{"tenant": "t", "event_type": "a", "payload": %b}' % p for p in (b'[{"a": "}"}]', b"1", deep)]
        problem = api.post("/messages/batch", b'{"messages": [%b]}' % b",".join(entries), 422)
        assert problem["detail"] == "messages[2].payload: is nested more than 256 levels deep."


def test_messages_are_filtered_by_type_and_time(api, clock):
    old = api.publish()["id"]
    clock.advance(hours=2)
    new, other = api.publish()["id"], api.publish(event_type="user.created")["id"]
    assert api.ids("messages?event_type=invoice.paid") == [new, old]
    assert api.ids("messages?since=1h") == [other, new]
    assert api.ids("messages?until=2026-11-07T13:00Z") == [old]


def test_a_pruned_payload_is_a_conflict_and_its_key_still_holds(api, clock):
    message = api.publish(key="order-1")
    clock.advance(days=31)
    pruning.prune(api.store)
    assert api.get(f"messages/{message['id']}/payload", 409)["code"] == "payload_pruned"
    assert api.publish(key="order-1") == {**message, "payload_pruned": True}


def test_publishing_is_accepted_while_the_queue_is_down(make_api):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        api = make_api(queue_url=f"redis://127.0.0.1:{not_listening.getsockname()[1]}")
        api.add_endpoint()
        [delivery] = api.publish()["deliveries"]
    assert api.ids("deliveries?status=pending") == [delivery["id"]]
