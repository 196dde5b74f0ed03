"""Reads the start of a reply's body and turns it into text that can be stored and shown."""

import codecs
import zlib
from functools import lru_cache

import httpx
import webencodings

_COMPRESSIONS = (b"gzip", b"x-gzip", b"deflate", b"br", b"zstd")


class Excerpt:
    """Reads up to `limit` bytes of a reply's body. If reading fails or is cancelled, it keeps what has arrived."""

    __slots__ = ("_limit", "_received", "_response", "_whole")

    def __init__(self, response: httpx.Response, limit: int) -> None:
        self._response = response
        self._limit = limit
        self._received = b""
        self._whole = False

    async def read(self, stream: httpx.AsyncByteStream) -> None:
        try:
            async for data in stream:
                self._received += data[: self._limit + 1 - len(self._received)]
                if len(self._received) > self._limit:
                    return
        except httpx.TransportError:
            return
        self._whole = True

    def text(self) -> tuple[str, bool]:
        """Return the decoded text, and whether it is only a part of the body."""
        content, whole, limit = self._received, self._whole, self._limit
        if not content:
            return "", not whole
        headers = {name.lower(): value for name, value in self._response.headers.raw}
        if headers.get(b"content-encoding", b"").lower() in _COMPRESSIONS:
            # httpx's decoders are not used, because they put no limit on their output.
            inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # gzip or zlib; br and zstd give no excerpt
            try:
                content, whole = inflater.decompress(content, limit + 1), inflater.eof and not inflater.unused_data
            except zlib.error:
                content, whole = b"", False
        whole = whole and len(content) <= limit
        # The incremental decoder drops a character that the limit cut in half, rather than showing it as broken.
        text = (
            _charset(headers.get(b"content-type", b"")[:200])
            .incrementaldecoder("replace")
            .decode(content[:limit], whole)
        )
        return text.replace("\0", "\ufffd"), not whole


@lru_cache(256)
def _charset(content_type: bytes) -> codecs.CodecInfo:
    """Return the codec of the declared charset if browsers know it, or UTF-8. Python's own list includes base64."""
    declared = httpx.Response(200, headers={b"content-type": content_type}).charset_encoding
    return (webencodings.lookup(declared or "") or webencodings.UTF8).codec_info
