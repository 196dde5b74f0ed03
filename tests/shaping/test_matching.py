import io
import threading
from concurrent.futures import ThreadPoolExecutor
from wsgiref.util import FileWrapper

from tests.support.waiting import wait_for
from webhooks_admin.shaping import matching
from webhooks_admin.web.turns import Turns

LONG = [(b"[%b1]" % (b"0," * 30_000), ['{"$eq":1}', '{"$eq":2}'])]


def test_a_tenants_long_checks_go_one_at_a_time_and_leave_the_web_process_to_others(monkeypatch):
    arrived, running, go_on, in_a_helper = [], [], threading.Event(), matching._in_a_helper

    def held_at_first(checks):
        running.append(checks)
        if len(running) == 1:
            go_on.wait(60)
        return in_a_helper(checks)

    def app(environ, start_response):
        arrived.append(tenant := environ["PATH_INFO"])
        [[matched]] = matching.matching(LONG, tenant)
        return [matched.encode()]

    def request(tenant):
        waiting_since[client := object()] = 0
        wsgi = {"wsgi.input": io.BytesIO(), "wsgi.file_wrapper": FileWrapper}
        return turns({"PATH_INFO": tenant, "gunicorn.socket": client, **wsgi}, None)

    monkeypatch.setattr(matching, "_in_a_helper", held_at_first)
    turns = Turns(app, waiting_since := {})
    with ThreadPoolExecutor(12) as pool:  # more than there are turns
        hogs = pool.map(request, ["hog"] * 12)
        try:
            wait_for(lambda: len(arrived) == 12 and running, "the hog's requests")
            assert (request("acme"), len(running)) == ([b'{"$eq":1}'], 2)
        finally:
            go_on.set()
        assert list(hogs) == [[b'{"$eq":1}']] * 12
