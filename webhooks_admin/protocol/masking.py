"""Finds secrets in what a receiver answered, however it has escaped them, and masks them."""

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
# Replies are masked on the loop that sends for every tenant, so these bound what one endpoint can make that cost.
_MOST_HEADER_PARTS = 64
_MOST_MATCHES = 500
_TELLING_PREFIX = 16  # characters, by which a secret that was cut short is recognised
_MOST_UNESCAPINGS = 2  # as for JSON that is quoted in JSON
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
# Its slashes may be escaped as in JSON. A comma after it belongs to the sentence.
_URL_IN_TEXT = re.compile(
    r"""(?P<scheme>https?:(?:\\?/){2})(?:[^\s/\\?\#"<>]*@)?(?P<host>[^\s/\\?\#"'<>]*)
    (?P<target>(?:[^\s\\"<>,]|\\[/u]|,(?=\S))*+)""",
    re.VERBOSE | re.IGNORECASE,
)


class Mask:
    """Replaces some secrets with `MASK`. One without secrets is false, so that callers can skip it."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = frozenset(map(_without_plus, secrets))

    def __bool__(self) -> bool:
        return bool(self._secrets)

    def also(self, secrets: Iterable[str]) -> "Mask":
        return Mask([*self._secrets, *secrets])

    def apply(self, text: str, *, truncated: bool = False) -> str:
        """If the text was `truncated`, the start of a secret at its end is masked too."""
        matches = (
            (reading.original_index(start), reading.original_index(end))
            for reading in _readings(text)
            for start, end in self._find(_without_plus(reading.text), truncated)
        )
        if len(spans := list(islice(matches, _MOST_MATCHES + 1))) > _MOST_MATCHES:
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
    """The secrets that an endpoint's requests carry, whole and in the parts that a receiver may repeat alone."""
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
    found += sorted(parts, key=len, reverse=True)[:_MOST_HEADER_PARTS]
    # The client's id is no secret, and a refusal that names it helps.
    return long_enough(secret for secret in found if not (oauth and unquote(secret) == oauth.client_id))


def signing_secrets(keys: Iterable[bytes | None]) -> list[str]:
    """As a receiver has them: as text, or in the base64 that follows `whsec_`."""
    spellings = ((key.decode(errors="replace"), b64encode(key).decode().rstrip("=")) for key in keys if key)
    return long_enough(spelling for both in spellings for spelling in both)


def url_secrets(target: str) -> list[str]:
    """A URL's path and query, whole and in parts, both as they are sent and as a receiver decodes them."""
    found = []
    for spelling in {target, unquote(target)}:
        path, _, query = spelling.partition("?")
        found += [whole for whole in (spelling, path) if len(whole) >= _SHORTEST_PATH]
        found += long_enough([query, *_URL_SEPARATORS.split(spelling)])
    return found


def long_enough(secrets: Iterable[str]) -> list[str]:
    return [secret for secret in secrets if len(secret) >= SHORTEST_SECRET]


def targets_in(text: str) -> list[str]:
    """The path and query of each URL in the text."""
    return [url["target"] for url in _URL_IN_TEXT.finditer(text)]


def with_origins_only(text: str) -> str:
    """The text, with each URL in it cut to its origin."""
    return _URL_IN_TEXT.sub(r"\g<scheme>\g<host>", text)


def runs_of(text: str) -> set[str]:
    """Every run of `SHORTEST_SECRET` characters in it. A text that shares one with another may be quoting it."""
    readings = [reading.text.lower() for reading in _readings(text)]
    return {one[at : at + SHORTEST_SECRET] for one in readings for at in range(len(one) - SHORTEST_SECRET + 1)}


class _Reading:
    """A text as it came, or with its escapes undone once more than in `source`."""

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
    while len(readings) <= _MOST_UNESCAPINGS and _ESCAPE.search(readings[-1].text):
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
    """A form writes a space as a plus, and reads a plus as a space, so the two count as one."""
    return text.replace("+", " ")


def _start_of_cut_secret(text: str, secret: str) -> int:
    """Where the text's end is the secret's start, or -1. The mask is never longer than what it replaces."""
    if (start := text.find(secret[:_TELLING_PREFIX], max(0, len(text) - len(secret)))) >= 0:
        return start
    lengths = range(min(len(secret), _TELLING_PREFIX) - 1, len(MASK) - 1, -1)
    return next((len(text) - length for length in lengths if text.endswith(secret[:length])), -1)
