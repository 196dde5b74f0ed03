"""An httpx transport that connects only to vetted addresses and keeps its connections alive."""

from .connection import ReplyBody
from .pinned import PinnedTransport, Trace, build_request

__all__ = ["PinnedTransport", "ReplyBody", "Trace", "build_request"]
