"""Reads a listening address, and opens the socket."""

import errno
import os
import socket
from collections.abc import Mapping

from ..errors import Misconfigured, quoted
from ..settings.values import LISTEN_ADDRESS

DEFAULT_LISTEN = "127.0.0.1:6543"
BACKLOG = 2048  # connections that the kernel holds until the server accepts them


def listen_address(server_section: Mapping[str, str]) -> str:
    """Return the address in `[server:main]`, which by Paste's convention has `listen`, or `host` and `port`."""
    host, port = DEFAULT_LISTEN.split(":")
    given = {name: value.strip("\"' ") for name, value in server_section.items()}
    return given.get("listen") or f"{given.get('host') or host}:{given.get('port') or port}"


def open_listener(address: str, option: str = "--listen") -> socket.socket:
    """Listen on HOST:PORT. A port without a host means loopback, and the host `*` means every interface."""
    match = LISTEN_ADDRESS.fullmatch(address.strip())
    if not match or int(match["port"]) > 65535:
        raise Misconfigured(f"Cannot listen on {quoted(address)}; write one HOST:PORT, as in {DEFAULT_LISTEN}.")
    host = (match["host"] or "127.0.0.1").replace("*", "0.0.0.0")
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), int(match["port"])), family=family, backlog=BACKLOG)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            problem = "the port is already in use; stop what uses it, or choose another"
        elif error.errno == errno.EACCES:
            problem = f"{os.strerror(error.errno).lower()}; choose a port above 1023"
        else:
            problem = "it is not an address of this machine; choose another"
        raise Misconfigured(f"Cannot listen on {host}:{match['port']}: {problem} with {option}.") from None
    # Connections inherit this option. Without it, the second part of an answer can wait 40 ms for the client to
    # acknowledge the first part.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def origin_of(listener: socket.socket) -> str:
    """Return the URL at which a client on this machine reaches the listener."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
