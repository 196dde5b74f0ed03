"""What the view derivers have in common."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager

from pyramid.response import FileResponse, Response

from .request import Request

View = Callable[[object, Request], Response]


def wrap_streamed_body(response: Response, context: Callable[[], AbstractContextManager[object]]) -> None:
    """If the response is streamed, make each chunk of its body inside a new `context()`.

    An export reads its rows after the view has returned, so whatever was set up around the view has ended by then.
    """
    if not isinstance(response.app_iter, list) and not isinstance(response, FileResponse):
        response.app_iter = _chunks_within(response.app_iter, context)


def _chunks_within(body: Iterable[bytes], context: Callable[[], AbstractContextManager[object]]) -> Iterator[bytes]:
    chunks = iter(body)
    try:
        while True:
            with context():
                chunk = next(chunks, None)
            if chunk is None:
                return
            yield chunk
    finally:
        if hasattr(body, "close"):  # WSGI requires this call
            body.close()
