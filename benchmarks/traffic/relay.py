"""A TCP relay on loopback, in its own process, that makes a server seem far away."""

import asyncio
import contextlib
import multiprocessing
import selectors
import signal
from collections.abc import Iterator
from multiprocessing.connection import Connection
from urllib.parse import urlsplit


@contextlib.contextmanager
def delayed(url: str, seconds: float) -> Iterator[str]:
    """A URL for the same server, whose every reply comes `seconds` later. Bandwidth is not limited."""
    context, port = multiprocessing.get_context("spawn"), urlsplit(url).port
    pipe, other_end = context.Pipe()
    process = context.Process(target=_run, args=(other_end, port, seconds), daemon=True)
    process.start()
    other_end.close()
    try:
        yield url.replace(f":{port}/", f":{pipe.recv()}/")
    finally:
        process.kill()
        process.join()


def _run(pipe: Connection, port: int, seconds: float) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then stops it
    # Only select() takes a timeout finer than a millisecond.
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selectors.SelectSelector())) as runner:
        runner.run(_serve(pipe, port, seconds))


async def _serve(pipe: Connection, port: int, seconds: float) -> None:
    async def relay(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(_pass_on(from_client, to_server, 0), _pass_on(from_server, to_client, seconds))

    server = await asyncio.start_server(relay, "127.0.0.1", 0)
    pipe.send(server.sockets[0].getsockname()[1])
    await server.serve_forever()


async def _pass_on(source: asyncio.StreamReader, sink: asyncio.StreamWriter, seconds: float) -> None:
    loop = asyncio.get_running_loop()
    with contextlib.suppress(ConnectionError):
        while data := await source.read(1 << 18):
            # A timer for each piece, so that those in flight together do not wait for each other.
            loop.call_later(seconds, sink.write, data)
    loop.call_later(seconds, sink.close)
