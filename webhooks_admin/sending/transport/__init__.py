"""An httpx transport that connects only to vetted addresses and keeps its connections alive.

- `pinned`: the transport, which picks a connection for each request.
- `guard`: resolves a host and vets its addresses.
- `connector`, `race`, `tls`: open a connection to one of them, by `dialling` it or through the `proxy`.
- `request`, `connection`, `body`: speak HTTP/1.1 on it.
- `pool`: keeps it for the next request.
- `failures`, `progress`: what went wrong, and how far the request had come.
"""

from .pinned import PinnedTransport
from .progress import Progress

__all__ = ["PinnedTransport", "Progress"]
