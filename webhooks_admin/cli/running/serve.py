"""The `serve` command, which runs the web process without a worker."""

import contextlib
import socket

import click

from ...runtime import open_runtime
from ...runtime.listening import DEFAULT_LISTEN, listen_address, open_listener
from ..common import Command, config_file, current_settings, ini_section

listen_option = click.option(
    "--listen", metavar="HOST:PORT", help=f"[default: `listen` under [server:main], or {DEFAULT_LISTEN}]"
)


def open_web_listener(listen: str | None) -> socket.socket:
    return open_listener(listen or listen_address(ini_section("server:main")))


@click.command(cls=Command)
@listen_option
@click.option(
    "--workers",
    metavar="N",
    type=click.IntRange(1, 1024),
    help="Web processes. [default: `workers` under [server:main], or one a core up to 4]",
)
@click.option("--inherited-socket", type=int, hidden=True)  # `run` passes the socket that it has opened
def serve(listen: str | None, workers: int | None, inherited_socket: int | None) -> None:
    """Run the web process alone: the API and the console."""
    from ...web import make_app, server, sign_on

    settings = current_settings(warn=inherited_socket is None)  # `run` has warned already
    with contextlib.closing(open_runtime(settings)) as runtime:
        app = make_app(runtime, ini_section("app:main"))
        workers = workers or server.process_count(ini_section("server:main"))
        listener = open_web_listener(listen) if inherited_socket is None else socket.socket(fileno=inherited_socket)
        sign_on(app, config_file())
        server.serve(app, listener, workers)
