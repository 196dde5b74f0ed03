"""Masks secrets in a receiver's reply, even where the reply has escaped them as in a URL, JSON or HTML."""

import binascii
import html
import re
from base64 import b64decode, b64encode
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from urllib.parse import unquote

from .oauth import OAuth
from .urls import MASK, basic_authorization

# A shorter value would be found in ordinary words and numbers.
SHORTEST_SECRET = 8

_SHORTEST_PATH = 4
# Replies are masked on the event loop that all tenants share, so these limits bound the work that one reply causes.
_MAX_HEADER_PARTS = 64
_MAX_MATCHES = 500
_RECOGNISED_PREFIX = 16  # a truncated secret is recognised by this many characters at its start
_MAX_UNESCAPINGS = 2  # enough for JSON that is quoted inside JSON
_ESCAPE = re.compile(
    r"""(?P<url>%[0-7][0-9a-f]|%[c-f][0-9a-f](?:%[89ab][0-9a-f]){1,3})
    |(?P<json>\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\u[0-9a-f]{4})
    |(?P<backslash>\\[\\/"'t])
    |(?P<html>&(?:\#[0-9]{1,7}|\#x[0-9a-f]{1,6}|[a-z]{2,6});)""",
    re.VERBOSE | re.IGNORECASE,
)
_UNFINISHED_ESCAPE = re.compile(r"(?:%[0-9a-f]{0,2}){1,4}\Z|\\+(?:u[0-9a-f]{0,3})?\Z|&#?\w{0,7}\Z", re.IGNORECASE)
_LONGEST_ESCAPE = 12
_HEADER_SEPARATORS = re.compile(r'[\s,;="]+')
_URL_SEPARATORS = re.compile(r"[/?&=;]")
# A URL's slashes may be escaped as in JSON. A comma at the end of a URL is taken as part of the surrounding sentence.
_URL_IN_TEXT = re.compile(
    r"""(?P<scheme>https?:(?:\\?/){2})(?:[^\s/\\?\#"<>]*@)?(?P<host>[^\s/\\?\#"'<>]*)
    (?P<target>(?:[^\s\\"<>,]|\\[/u]|,(?=\S))*+)""",
    re.VERBOSE | re.IGNORECASE,
)


class Mask:
    """Replaces the given secrets in a text with `MASK`. It is falsy if it has no secrets, so callers can skip it."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = frozenset(map(_without_plus, secrets))

    def __bool__(self) -> bool:
        return bool(self._secrets)

    def also(self, secrets: Iterable[str]) -> "Mask":
        return Mask([*self._secrets, *secrets])

    def apply(self, text: str, *, truncated: bool = False) -> str:
        """Return the text with its secrets masked. If it was `truncated`, also mask a partial secret at its end."""
        matches = (
            (reading.original_index(start), reading.original_index(end))
            for reading in _readings(text)
            for start, end in self._find(_without_plus(reading.text), truncated)
        )
        if len(spans := list(islice(matches, _MAX_MATCHES + 1))) > _MAX_MATCHES:
            return MASK
        pieces, done = [], 0
        for start, end in sorted(spans):
            if start >= done:
                pieces += [text[done:start], MASK]
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def _find(self, text: str, truncated: bool) -> Iterator[tuple[int, int]]:
        unfinished = truncated and _UNFINISHED_ESCAPE.search(text, max(0, len(text) - _LONGEST_ESCAPE))
        cut_texts = [text, text[: unfinished.start()]] if unfinished else [text] if truncated else []
        for secret in self._secrets:
            start = text.find(secret)
            while start >= 0:
                yield start, start + len(secret)
                start = text.find(secret, start + len(secret))
            for cut_text in cut_texts:
                if (start := _start_of_cut_secret(cut_text, secret)) >= 0:
                    yield start, len(text)


def credentials(headers: Mapping[str, str], userinfo: str, oauth: OAuth | None) -> list[str]:
    """Return the secrets that an endpoint's requests carry, and the parts of them that a receiver might quote."""
    values = list(headers.values())
    found = []
    if userinfo:
        values.append(basic_authorization(userinfo))
        found += [userinfo, *userinfo.split(":", 1)]
    if oauth:
        values.append(oauth.basic_authorization())
        found.append(oauth.client_secret)
    for value in values:
        scheme, _, rest = value.partition(" ")
        found += [value, rest]
        if scheme.lower() == "basic":
            with suppress(binascii.Error):
                pair = b64decode(rest).decode(errors="replace")
                found += [pair, *pair.split(":", 1)]
    parts = {part for value in values for part in _HEADER_SEPARATORS.split(value)}.difference(found)
    found += sorted(parts, key=len, reverse=True)[:_MAX_HEADER_PARTS]
    # The OAuth client id is not a secret, and seeing it in an error reply helps the operator.
    return long_enough(secret for secret in found if not (oauth and unquote(secret) == oauth.client_id))


def signing_secrets(keys: Iterable[bytes | None]) -> list[str]:
    """Return signing keys in the forms that a receiver knows: as text, and as the base64 that follows `whsec_`."""
    spellings = ((key.decode(errors="replace"), b64encode(key).decode().rstrip("=")) for key in keys if key)
    return long_enough(spelling for both in spellings for spelling in both)


def url_secrets(target: str) -> list[str]:
    """Return a URL's path and query and their parts, both as they are sent and as a receiver decodes them."""
    found = []
    for spelling in {target, unquote(target)}:
        path, _, query = spelling.partition("?")
        found += [whole for whole in (spelling, path) if len(whole) >= _SHORTEST_PATH]
        found += long_enough([query, *_URL_SEPARATORS.split(spelling)])
    return found


def long_enough(secrets: Iterable[str]) -> list[str]:
    return [secret for secret in secrets if len(secret) >= SHORTEST_SECRET]


def targets_in(text: str) -> list[str]:
    """Return the path and query of each URL in the text."""
    return [url["target"] for url in _URL_IN_TEXT.finditer(text)]


def with_origins_only(text: str) -> str:
    """Return the text with each URL in it shortened to its origin."""
    return _URL_IN_TEXT.sub(r"\g<scheme>\g<host>", text)


def substrings_of(text: str) -> set[str]:
    """Return every substring of `SHORTEST_SECRET` characters. Two texts that share one may be quoting each other."""
    readings = [reading.text.lower() for reading in _readings(text)]
    return {one[at : at + SHORTEST_SECRET] for one in readings for at in range(len(one) - SHORTEST_SECRET + 1)}


class _Reading:
    """A text, either as it arrived or as `source` unescaped once more. It can map a position back to the original."""

    def __init__(self, text: str, source: "_Reading | None" = None) -> None:
        self.text, self._source = text, source
        # Where each stretch without escapes begins, in this text and in the source's.
        self._starts, self._source_starts = [0], [0]

    def unescaped(self) -> "_Reading":
        reading = _Reading("", self)

        def undo(escape: re.Match[str]) -> str:
            character = _unescape(escape)
            reading._starts.append(reading._starts[-1] + escape.start() - reading._source_starts[-1] + len(character))
            reading._source_starts.append(escape.end())
            return character

        reading.text = _ESCAPE.sub(undo, self.text)
        return reading

    def original_index(self, index: int) -> int:
        if self._source is None:
            return index
        stretch = bisect_right(self._starts, index) - 1
        return self._source.original_index(self._source_starts[stretch] + index - self._starts[stretch])


def _readings(text: str) -> list[_Reading]:
    readings = [_Reading(text)]
    while len(readings) <= _MAX_UNESCAPINGS and _ESCAPE.search(readings[-1].text):
        readings.append(readings[-1].unescaped())
    return readings


def _unescape(escape: re.Match[str]) -> str:
    match escape.lastgroup:
        case "url":
            return unquote(escape[0])
        case "json":
            return bytes.fromhex(escape[0].lower().replace("\\u", "")).decode("utf-16-be", "replace")
        case "html":
            return html.unescape(escape[0])
    return escape[0][1].replace("t", "\t")


def _without_plus(text: str) -> str:
    """Replace each plus with a space. Form encoding swaps the two, so a secret must match with either."""
    return text.replace("+", " ")


def _start_of_cut_secret(text: str, secret: str) -> int:
    """Return where a partial secret begins at the end of the text, or -1. A part shorter than `MASK` is ignored."""
    if (start := text.find(secret[:_RECOGNISED_PREFIX], max(0, len(text) - len(secret)))) >= 0:
        return start
    lengths = range(min(len(secret), _RECOGNISED_PREFIX) - 1, len(MASK) - 1, -1)
    return next((len(text) - length for length in lengths if text.endswith(secret[:length])), -1)
