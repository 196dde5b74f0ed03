"""Serves the real API from the test process, and provides a transport that records requests and injects failures."""

import json
import threading
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

import httpx

from webhooks_admin.access import api_keys
from webhooks_admin.web import make_app


class _Quiet(WSGIRequestHandler):
    def log_message(self, *_):
        pass


class Service(ThreadingMixIn, WSGIServer):
    """The API without a worker. The jobs that it queues are collected in `store.jobs`."""

    def __init__(self, runtime):
        super().__init__(("127.0.0.1", 0), _Quiet)
        self.set_app(make_app(runtime))
        self.store, self.url = runtime.store, f"http://127.0.0.1:{self.server_port}"
        self.store.jobs, self.store.events = [], []
        self.store.enqueue = self.store.jobs.extend
        self.key = self.new_key("tests")
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def new_key(self, name, tenant=None, **options):
        with self.store.write() as tx:
            return api_keys.create_key(tx, name, tenant, **options)[1]

    def server_close(self):
        self.shutdown()
        super().server_close()


class Wire(httpx.MockTransport):
    """An httpx transport to the real service that records each request in `requests`.

    Each function in `faults` handles one request, in order. It is called with the request and with a function that
    sends the request to the service.
    """

    def __init__(self):
        super().__init__(self._carry)
        self.requests, self.faults = [], []
        self._network = httpx.HTTPTransport(verify=False)  # loading the root certificates is slow

    def batches(self):
        return [json.loads(each.content)["messages"] for each in self.requests if each.url.path.endswith("/batch")]

    def _carry(self, request):
        self.requests.append(request)
        return self.faults.pop(0)(request, self._pass_on) if self.faults else self._pass_on(request)

    def _pass_on(self, request):
        answer = self._network.handle_request(request)
        return httpx.Response(answer.status_code, headers=answer.headers, content=answer.read())


def loses_the_answer(request, pass_on):
    pass_on(request)
    raise httpx.ReadTimeout("timed out")


def refuses_the_connection(request, pass_on):
    raise httpx.ConnectError("refused")


def answers(status, **response):
    return lambda request, pass_on: httpx.Response(status, **response)


def payloads(client, tenant):
    """Return the payloads of the tenant's messages, oldest first."""
    return [json.loads(client.get_payload(tenant, message.id)) for message in client.list_messages(tenant)][::-1]
