"""The start of a reply's body, as text that can be stored and shown."""

import codecs
import zlib
from functools import lru_cache

import httpx
import webencodings

_COMPRESSIONS = (b"gzip", b"x-gzip", b"deflate", b"br", b"zstd")


class Excerpt:
    """Reads a reply up to a limit. If reading fails or is cancelled, what has arrived is kept."""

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
        """The text, and whether it is less than the whole body."""
        content, whole, limit = self._received, self._whole, self._limit
        if not content:
            return "", not whole
        headers = {name.lower(): value for name, value in self._response.headers.raw}
        if headers.get(b"content-encoding", b"").lower() in _COMPRESSIONS:
            # Not with httpx's decoders, which put no limit on their output.
            inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # gzip or zlib; the others leave no excerpt
            try:
                content, whole = inflater.decompress(content, limit + 1), inflater.eof and not inflater.unused_data
            except zlib.error:
                content, whole = b"", False
        whole = whole and len(content) <= limit
        # Not final after a cut, so that half a character is dropped and not shown as a broken one.
        text = (
            _charset(headers.get(b"content-type", b"")[:200])
            .incrementaldecoder("replace")
            .decode(content[:limit], whole)
        )
        return text.replace("\0", "\ufffd"), not whole


@lru_cache(256)
def _charset(content_type: bytes) -> codecs.CodecInfo:
    """By the names that browsers know. Python's own include codecs such as base64, which give no text."""
    declared = httpx.Response(200, headers={b"content-type": content_type}).charset_encoding
    return (webencodings.lookup(declared or "") or webencodings.UTF8).codec_info
