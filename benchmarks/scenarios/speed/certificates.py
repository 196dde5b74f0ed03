"""What it costs a worker when every endpoint has a client certificate of its own.

Each endpoint has a port of its own, as the endpoints of different customers have different hosts. So every delivery
needs a TLS handshake, with or without a certificate.
"""

import asyncio
import contextlib
import multiprocessing
import resource
import ssl
from collections.abc import Iterator
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, cast

import httptools
import trustme
import uvloop
from sqlalchemy import select

from tests.support.network.certificates import identity
from tests.support.waiting import wait_for
from webhooks_admin.db.models import Attempt
from webhooks_admin.endpoints import creating

from ...errors import InvalidRun
from ...lab import Lab
from ...meter import Cost
from ...product import open_site
from ...report import Findings, at_most, compare
from ...traffic.workload import tenant

WITH, WITHOUT = "a client certificate each", "no client certificates"


def run(lab: Lab) -> Findings:
    count, authority = lab.size(5000, 50), trustme.CA()
    with lab.receiver.ca_bundle.open("ab") as trusted:  # the installation's `ca_bundle`
        trusted.write(authority.cert_pem.bytes())
    with lab.folder() as folder, _receivers(folder, authority, count) as ports:
        send = partial(_one_message, lab, ports)
        identities = [identity(authority, f"shop{number}") for number in range(count)]
        costs = lab.interleave({WITHOUT: partial(send, [None] * count), WITH: partial(send, identities)})
    work = f"One message to {count:,} endpoints with their own certificates"
    return Findings([compare(work, "cpu_ms", costs, WITH, WITHOUT, at_most(3))], costs)


def _one_message(lab: Lab, ports: list[int], identities: list[Any]) -> Cost:
    with open_site(lab, max_attempts=1) as site:
        with site.store.write() as tx:
            for port, tls in zip(ports, identities, strict=True):
                url = f"https://127.0.0.1:{port}/{'certified' if tls else 'anybody'}"
                creating.create_endpoint(tx, tenant(0), url=url, tls=tls)
        site.publish([0], tenants=1)
        site.start_workers()
        meter = site.meter()
        site.release()
        wait_for(lambda: site.count(Attempt) >= len(ports), "every attempt", 600, every=0.2)
        cost = meter.read(len(ports))
        with site.store.read() as tx:
            if failed := tx.execute(select(Attempt.error_message).where(Attempt.error_code.is_not(None))).all():
                raise InvalidRun(f"{len(failed):,} attempts failed, the first with: {failed[0][0]}")
        return cost


@contextlib.contextmanager
def _receivers(folder: Path, authority: trustme.CA, count: int) -> Iterator[list[int]]:
    """Run a process that listens on `count` ports and asks each client for a certificate. Yield the ports."""
    authority.cert_pem.write_to_path(folder / "authority.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "receiver.pem")
    pipe, other_end = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_run, args=(other_end, folder, count), daemon=True)
    process.start()
    other_end.close()
    try:
        try:
            ports = pipe.recv()
        except EOFError:
            raise InvalidRun(f"The receiver could not listen on {count:,} ports. Check `ulimit -Hn`.") from None
        yield ports
    finally:
        process.kill()
        process.join()


class _Handler(asyncio.Protocol):
    """Answers 204, or 403 to a request for /certified that came without a client certificate."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._parser = httptools.HttpRequestParser(cast(Any, self))

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, path: bytes) -> None:
        self._allowed = path == b"/anybody" or bool(self._transport.get_extra_info("peercert"))

    def on_message_complete(self) -> None:
        self._transport.write(b"HTTP/1.1 %d -\r\ncontent-length: 0\r\n\r\n" % (204 if self._allowed else 403))


def _run(pipe: Connection, folder: Path, count: int) -> None:
    async def serve() -> None:
        loop = asyncio.get_running_loop()
        servers = [await loop.create_server(_Handler, "127.0.0.1", 0, ssl=tls) for _ in range(count)]
        pipe.send([server.sockets[0].getsockname()[1] for server in servers])
        await asyncio.Event().wait()

    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 16_384), most_files))
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=folder / "authority.pem")
    tls.load_cert_chain(folder / "receiver.pem")
    tls.verify_mode = ssl.CERT_OPTIONAL
    uvloop.run(serve())
