"""An httpx transport that connects only to addresses that the address guard allows, and keeps connections alive.

- `pinned` is the transport, which chooses a connection for each request.
- `guard` resolves a host name and checks its addresses.
- `connector` opens a connection, with a socket from `sockets` or `proxy` and a context from `tls`.
- `shared_tasks` limits how many name lookups and TLS contexts are being worked on.
- `request`, `connection` and `body` speak HTTP/1.1.
- `pool` keeps idle connections for later requests.
- `failures` describes what went wrong, and `progress` records which step a request had reached.
"""

from .pinned import PinnedTransport
from .progress import Progress

__all__ = ["PinnedTransport", "Progress"]
