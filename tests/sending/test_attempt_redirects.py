import pytest

from tests.support.network.receiver import Receiver, after, respond

pytest_plugins = ["tests.support.network.wire"]
pytestmark = pytest.mark.parametrize("backend", ["sqlite"])


def redirect(location, status=307):
    return respond(status, "moved", {"Location": location})


def test_by_default_a_redirect_is_reported_with_its_target_but_not_its_secrets(wire, receiver):
    outcome = wire.send(receiver.script("/", redirect("https://me:hunter2@new.test/hook?token=hunter2")))
    assert (outcome.error_code, outcome.status_code, outcome.excerpt) == ("redirect_not_followed", 307, "moved")
    assert "https://new.test/hook" in outcome.error_message
    assert "hunter2" not in outcome.error_message
    assert len(receiver.requests) == 1


def test_only_307_and_308_with_a_usable_location_are_followed(make_wire, receiver):
    wire = make_wire(max_redirects=1)
    unusable = ["", "ftp://a.test/", "file:///etc/hosts", "http://[", "http://a.test:99999/", "/" + "x" * 5000]
    replies = [*(redirect("/new", status) for status in (300, 301, 302, 303)), respond(307), *map(redirect, unusable)]
    for reply in replies:
        assert wire.send(receiver.script("/", reply)).error_code == "redirect_not_followed"
    assert len(receiver.requests) == len(replies)


def test_each_hop_keeps_the_method_the_body_and_the_id(make_wire, receiver):
    receiver.script("/a/second", redirect("../caf\xc3\xa9?x=%2F#fragment", 308))
    assert make_wire(max_redirects=2).send(receiver.script("/a/first", redirect("second")), b"[1.10]").accepted
    assert [request.target for request in receiver.requests] == ["/a/first", "/a/second", "/caf%C3%A9?x=%2F"]
    assert len({(r.method, r.body, r.headers["webhook-id"]) for r in receiver.requests}) == 1


def test_a_failure_beyond_a_redirect_says_where(make_wire, receiver):
    receiver.script("/new", respond(404))
    outcome = make_wire(max_redirects=1).send(receiver.script("/", redirect("/new?token=hunter2")))
    assert outcome.error_message.endswith(f"after a redirect to {receiver.url('/new')}")


def test_a_loop_ends_at_max_redirects(make_wire, receiver):
    outcome = make_wire(max_redirects=2).send(receiver.script("/", redirect("/")))
    assert (outcome.error_code, len(receiver.requests)) == ("too_many_redirects", 3)
    assert "max_redirects (2)" in outcome.error_message


def test_https_is_never_left_for_http(make_wire, receiver, tls_receiver, ca_bundle):
    wire = make_wire(max_redirects=1, ca_bundle=ca_bundle)
    outcome = wire.send(tls_receiver.script("/", redirect(receiver.url())))
    assert (outcome.error_code, receiver.connections) == ("redirect_downgrade", 0)
    assert wire.send(receiver.script("/", redirect(tls_receiver.url("/secure")))).accepted


@pytest.mark.parametrize("change", ["host", "port"])
def test_own_headers_and_credentials_stay_behind_for_good_once_the_origin_changes(make_wire, network, receiver, change):
    with Receiver() as other:
        network.serve(other)
        away = receiver if change == "host" else other
        receiver.script("/1", redirect("/2"))
        receiver.script("/2", redirect(away.url("/3", "localhost" if change == "host" else None)))
        away.script("/3", redirect(receiver.url("/4")))
        assert make_wire(max_redirects=3).send(receiver.url("/1", "me:pw@127.0.0.1"), headers={"X-Key": "k"}).accepted
    carried = {r.path: len({"authorization", "x-key"} & set(r.headers)) for r in receiver.requests + other.requests}
    assert carried == {"/1": 2, "/2": 2, "/3": 0, "/4": 0}


def test_each_hop_is_checked(make_wire, network, receiver):
    wire = make_wire(max_redirects=1)
    network.hosts["inside.test"] = ["10.0.0.1"]
    for location in ("http://inside.test/", "http://169.254.169.254/", "//0xa9fea9fe/", "http://[::ffff:10.0.0.1]/"):
        assert wire.send(receiver.script("/", redirect(location))).error_code == "blocked"
    assert set(network.connected_to) == {(receiver.host, receiver.port)}


def test_all_hops_share_one_deadline(make_wire, receiver):
    url = receiver.script("/", after(0.2, redirect("/")))
    assert make_wire(max_redirects=20, total_timeout=0.5).send(url).error_code == "timeout"
