"""Checks a request's line and headers against the limits, and turns them into a WSGI environ."""

import sys
from functools import lru_cache
from http import HTTPStatus
from urllib.parse import unquote_to_bytes
from wsgiref.types import WSGIEnvironment

import httptools
import msgspec

from ...protocol.status_phrases import PHRASES
from ..api.problems import MEDIA_TYPE, Problem

MAX_REQUEST_LINE = 4094
MAX_HEADERS = 100
MAX_HEADER_BYTES = 8190

RawHeaders = list[tuple[bytes, bytes]]


class HttpRefusal(Exception):
    """An error that the server answers itself, without the application.

    The answer is a problem document for every path, because the path may be the part that cannot be read.
    """

    def __init__(self, status: HTTPStatus, code: str, detail: str) -> None:
        super().__init__(detail)
        self.body = msgspec.json.encode(Problem(PHRASES[status], status.value, code, detail))
        self.head = (
            f"HTTP/1.1 {status.value} {PHRASES[status]}\r\n"
            f"Content-Type: {MEDIA_TYPE}\r\nContent-Length: {len(self.body)}\r\n"
        )


def not_http(cause: str) -> HttpRefusal:
    return HttpRefusal(HTTPStatus.BAD_REQUEST, "bad_request", f"The request is not valid HTTP: {cause[:200]}.")


def uri_too_long() -> HttpRefusal:
    detail = f"The method, path and query are longer than {MAX_REQUEST_LINE:,} bytes."
    return HttpRefusal(HTTPStatus.REQUEST_URI_TOO_LONG, "uri_too_long", detail)


def headers_too_large() -> HttpRefusal:
    detail = f"A request may have {MAX_HEADERS} headers, of {MAX_HEADER_BYTES:,} bytes each."
    return HttpRefusal(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, "headers_too_large", detail)


def server_failed() -> HttpRefusal:
    return HttpRefusal(HTTPStatus.INTERNAL_SERVER_ERROR, "unexpected", "The server failed; its log has the cause.")


def connection_environ(local: tuple[str, int], peer: tuple[str, int]) -> WSGIEnvironment:
    """Return the entries of the environ that are the same for every request on a connection."""
    return {
        "SCRIPT_NAME": "",
        "SERVER_NAME": local[0],
        "SERVER_PORT": str(local[1]),
        "REMOTE_ADDR": peer[0],
        "REMOTE_PORT": str(peer[1]),
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": "http",
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": True,
        "wsgi.multiprocess": True,
        "wsgi.run_once": False,
        "wsgi.input_terminated": True,
    }


def request_environ(
    common: WSGIEnvironment, method: str, target: bytes, version: str, headers: RawHeaders
) -> WSGIEnvironment:
    """Return a copy of `common` with the request's own entries, except `wsgi.input`. Raise `HttpRefusal`."""
    if target.startswith(b"/"):
        path, _, query = target.partition(b"#")[0].partition(b"?")
    else:
        try:
            url = httptools.parse_url(target)
        except httptools.HttpParserInvalidURLError:
            raise not_http("its target is not a path") from None
        path, query = url.path or b"/", url.query or b""
    if version not in ("1.1", "1.0") or method == "CONNECT":
        # Without the query, which can hold a link token.
        raise not_http(f"{method} {path.decode('latin-1')!r} in HTTP/{version} is not supported")
    environ = common.copy()
    environ["REQUEST_METHOD"] = method
    environ["PATH_INFO"] = (unquote_to_bytes(path) if b"%" in path else path).decode("latin-1")
    environ["QUERY_STRING"] = query.decode("latin-1")
    environ["SERVER_PROTOCOL"] = "HTTP/" + version
    for name, raw_value in headers:
        if key := _environ_key(name):
            value = raw_value.rstrip(b" \t").decode("latin-1")
            if key in environ:
                if key in ("HTTP_HOST", "CONTENT_TYPE"):
                    raise not_http(f"it has two {name.decode()} headers")
                value = environ[key] + ("; " if key == "HTTP_COOKIE" else ",") + value
            environ[key] = value
    if environ.get("HTTP_TRANSFER_ENCODING", "chunked").lower() != "chunked":
        raise not_http("the only supported Transfer-Encoding is chunked")
    return environ


@lru_cache(maxsize=256)
def _environ_key(name: bytes) -> str | None:
    """Return None for a name with an underscore, which could pose as the header with a hyphen that a proxy sets."""
    if b"_" in name:
        return None
    key = name.decode("latin-1").upper().replace("-", "_")
    return key if key in ("CONTENT_LENGTH", "CONTENT_TYPE") else "HTTP_" + key
