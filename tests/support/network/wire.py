"""Single attempts on a real event loop, over a network that leads only to the test's own receivers.

A test module asks for the fixtures with `pytest_plugins = ["tests.support.network.wire"]`.
"""

import asyncio
import contextlib
import errno
import socket
from datetime import timedelta

import pytest
import uvloop

from webhooks_admin.endpoints import creating, signing_keys
from webhooks_admin.queue.rows import lock_endpoints
from webhooks_admin.sending.attempt import AttemptRunner
from webhooks_admin.sending.claim import Claim, Target
from webhooks_admin.sending.transport import PinnedTransport
from webhooks_admin.sending.transport.sockets import open_socket
from webhooks_admin.values.ids import new_id, new_token


class Network:
    """A resolver and a socket opener that keep a record. An address with no route gets no socket."""

    def __init__(self):
        # Each value may be a coroutine function instead, which answers in its own time.
        self.hosts = {}  # name: addresses
        self.routes = {}  # (address, port): the loopback (address, port) that is really connected to
        self.lookups = []
        self.connected_to = []

    def serve(self, receiver, *names):
        """Make the receiver reachable at its own address, and under these names."""
        self.routes[receiver.host, receiver.port] = receiver.host, receiver.port
        self.hosts |= {name: [receiver.host] for name in names}

    async def resolve(self, host):
        self.lookups.append(host)
        if host not in self.hosts:
            raise socket.gaierror(socket.EAI_NONAME, "library text")
        answer = self.hosts[host]
        return await answer() if callable(answer) else answer

    async def connect(self, address, port):
        self.connected_to.append((address, port))
        if (address, port) not in self.routes:
            raise OSError(errno.EHOSTUNREACH, "library text")
        route = self.routes[address, port]
        return await (route() if callable(route) else open_socket(*route))

    @staticmethod
    async def silence():
        await asyncio.Event().wait()


class Wire:
    def __init__(self, store, transport):
        self.store = store
        self._runner = asyncio.Runner(loop_factory=uvloop.new_event_loop)
        self._transport = transport
        self._attempt_runner = AttemptRunner(store, self._transport)
        self._loop_errors = []

    def __enter__(self):
        self._runner.get_loop().set_exception_handler(lambda _loop, context: self._loop_errors.append(context))
        self.run(self._transport.__aenter__())
        return self

    def __exit__(self, *_):
        self.run(self._transport.aclose())
        self._runner.close()
        assert not self._loop_errors

    def run(self, coroutine):
        # The limit turns an attempt that overruns its deadline into a failure rather than a hang.
        return self._runner.run(asyncio.wait_for(coroutine, 60))

    def save(self, url, **fields):
        """A new endpoint's id."""
        with self.store.write() as tx:
            return creating.create_endpoint(tx, "acme", url=url, **fields).id

    def key(self, endpoint_id):
        with self.store.write() as tx:
            (key,) = signing_keys.reveal_secret(tx, "acme", endpoint_id).values()
        return key

    def claim(self, endpoint_id, payload=b"{}"):
        with self.store.write() as tx:
            target, now = Target.of(lock_endpoints(tx, [endpoint_id], wait=True).rows[0]), tx.now
        return Claim(
            delivery_id=new_id("dlv", now),
            message_id=new_id("msg", now),
            event_type="invoice.paid",
            series=1,
            number=1,
            priority=0,
            size=len(payload),
            due_at=None,
            target=target,
            id=new_token(),
            expires_at=now + self.store.settings.claim_lifetime(target.timeout) + timedelta(minutes=1),
            payload=payload,
        )

    async def result_of(self, claim):
        return await self._attempt_runner.attempt(claim)

    async def attempt(self, claim):
        return (await self.result_of(claim)).outcome

    def deliver(self, endpoint_id, payload=b"{}"):
        return self.run(self.attempt(self.claim(endpoint_id, payload)))

    def send(self, url, payload=b"{}", **fields):
        """The outcome of one attempt for a new endpoint."""
        return self.deliver(self.save(url, **fields), payload)


@pytest.fixture
def network(request):
    """It leads to `receiver` and `tls_receiver`, if the test uses them."""
    network = Network()
    for name in {"receiver", "tls_receiver"}.intersection(request.fixturenames):
        network.serve(request.getfixturevalue(name), "localhost")
    return network


@pytest.fixture
def make_wire(make_store, network):
    """`make_wire(**settings)`. The timeouts are long, so that only a test that shortens them meets them."""
    with contextlib.ExitStack() as cleanup:

        def make(transport=None, **settings):
            store = make_store(**{"connect_timeout": 50, "total_timeout": 50, **settings})
            transport = transport or PinnedTransport(store.settings, network.resolve, network.connect)
            return cleanup.enter_context(Wire(store, transport))

        yield make


@pytest.fixture
def wire(make_wire):
    return make_wire()
