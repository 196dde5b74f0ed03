"""Turns an `httpx.Request` into the bytes that are sent."""

from dataclasses import dataclass

import httpx


@dataclass(slots=True)
class WireRequest:
    """A request as bytes. It can be written a second time if a reused connection turns out to be closed."""

    head: bytes
    body: bytes
    read_timeout: float | None = None

    @classmethod
    def of(cls, request: httpx.Request, body: bytes, read_timeout: float | None) -> "WireRequest":
        target = request.extensions.get("target") or request.url.raw_path
        lines = [b"%b %b HTTP/1.1" % (request.method.encode(), target), *map(b": ".join, request.headers.raw)]
        head = b"\r\n".join([*lines, b"\r\n"])
        if not head.count(b"\r") == head.count(b"\n") == len(lines) + 1:
            raise httpx.LocalProtocolError("The request's path or one of its headers holds a line break.")
        # The usual request has a correct Content-Length, and this test is faster than httpx's lookup of a header.
        if b"Content-Length: %d" % len(body) not in lines:
            body = _framed(request.headers, body)
        return cls(head, body, read_timeout)


def _framed(headers: httpx.Headers, body: bytes) -> bytes:
    if headers.get("transfer-encoding", "").lower() == "chunked":
        return (b"%x\r\n%b\r\n" % (len(body), body) if body else b"") + b"0\r\n\r\n"
    if headers.get("content-length", "0") != str(len(body)):
        raise httpx.LocalProtocolError("The request's Content-Length is not the length of its body.")
    return body
