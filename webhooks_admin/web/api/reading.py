"""Reads a request's body and query into typed values, or says which field is wrong."""

import re
from codecs import BOM_UTF8
from itertools import takewhile
from operator import countOf
from typing import Any

import msgspec
from pyramid.request import Request

from ...errors import Invalid, TooLarge, quoted
from ...values.payloads import MAX_DEPTH, TOO_DEEP, decode_json, depths, describe_syntax_error
from .problems import InvalidJson

# The bytes that a body may have in addition to one payload.
ENVELOPE_BYTES = 1 << 20

# msgspec gives the place of a validation error only in the error's text.
_FAULT = re.compile(r"(?P<problem>.*?)(?: - at `\$\.?(?P<path>[^`]*)`)?", re.DOTALL)
_FIELD = re.compile(r"Object (?P<kind>missing required|contains unknown) field `(?P<name>.*)`", re.DOTALL)


class Input(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """The base class of request bodies and query strings. It refuses unknown fields."""


def read_body(request: Request, decoder: msgspec.json.Decoder[Any], limit: int) -> Any:
    """Decode the JSON body. An empty body counts as `{}`. The content type is ignored, so that `curl -d` works."""
    body = _read(request, limit).removeprefix(BOM_UTF8)
    try:
        return decode_json(decoder, body or b"{}")
    except msgspec.ValidationError as error:
        raise _located(error, "body") from None
    except msgspec.DecodeError as error:
        raise InvalidJson(f"body: is not JSON in UTF-8: {describe_syntax_error(error, body)}.") from None
    except RecursionError:
        raise Invalid(_too_deep(body, decoder.type.__struct_fields__), TOO_DEEP) from None


def read_query(request: Request, shape: type[Input]) -> Any:
    """Convert the query string to `shape`. A parameter with a blank value counts as absent."""
    try:
        pairs = [(name, value.strip()) for name, value in request.GET.items() if value.strip()]
    except UnicodeDecodeError:
        raise Invalid("query", "is not UTF-8.") from None
    values: dict[str, str] = {}
    for name, value in pairs:
        if values.setdefault(name, value) != value:
            raise Invalid("query", f"{quoted(name)} is given twice, and takes one value.")
    try:
        return msgspec.convert(values, shape, strict=False)
    except msgspec.ValidationError as error:
        raise _located(error, "query") from None


def _read(request: Request, limit: int) -> bytes:
    length = request.content_length
    if (length or 0) <= limit:
        try:
            # A chunked body states no length, so one extra byte is read to find out whether it is too long.
            body = request.body_file.read(limit + 1) if length is None else request.body_file_raw.read(length)
        except OSError:
            raise InvalidJson("body: it was cut short.") from None
        if len(body) < (length or 0):
            raise InvalidJson("body: it was cut short.")
        if len(body) <= limit:
            return body
    raise TooLarge("body", f"is larger than {limit:,} bytes; see max_payload_bytes, or send smaller batches.")


def _too_deep(body: bytes, fields: tuple[str, ...]) -> str:
    """Return the name of the field that was nested too deeply for the decoder."""
    if "messages" in fields:
        # The depth is 2 where a batch's list opens and after each of its messages.
        allowed = takewhile(lambda depth: depth <= MAX_DEPTH + 3, depths(body))
        return f"messages[{countOf(allowed, 2) - 1}].payload"
    return "payload" if "payload" in fields else "body"


def _located(error: msgspec.ValidationError, whole: str) -> Invalid:
    fault = _FAULT.fullmatch(str(error))
    assert fault
    path, problem = fault["path"] or "", fault["problem"]
    if field := _FIELD.fullmatch(problem):
        path = f"{path}.{field['name'][:60]}".removeprefix(".")
        return Invalid(path, "is required." if field["kind"] == "missing required" else "is not a known field.")
    return Invalid(path or whole, f"{problem[0].lower()}{problem[1:200].replace('`', '')}.")
