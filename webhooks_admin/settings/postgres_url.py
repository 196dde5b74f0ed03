"""Parses a PostgreSQL URL in the same way as libpq. It is used for both `database_url` and `queue_url`."""

import re
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from urllib.parse import quote, unquote, urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict, timeout_from_conninfo

from ..errors import Invalid

SCHEME = "postgresql://"
OWN_SCHEMA = "?options=-csearch_path%3D"  # Append a schema's name to select that schema.

# The groups are credentials, address and query. The credentials end at the first @ that is not inside a query option.
_PARTS = re.compile(r"(?:((?:(?!\?\w+=)[^@/:])*(?::(?:(?!\?\w+=)[^@])*)?)@)?([^?]*)\??(.*)", re.DOTALL)
_LONE_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")
_SECRET = ("password", "sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key")


def connection_parameters(url: str, name: str = "database_url") -> dict[str, str]:
    """Return the URL as libpq connection parameters. Errors never quote the URL, because it may contain a password."""
    try:
        parameters = conninfo_to_dict(_spelled_for_libpq(url))
    except (psycopg.ProgrammingError, UnicodeError):
        raise Invalid(name, _fault(url)) from None
    try:
        timeout_from_conninfo(parameters)
    except psycopg.ProgrammingError:
        raise Invalid(name, "needs a number of seconds for connect_timeout.") from None
    return {keyword: str(value) for keyword, value in parameters.items()}


def public_url(parameters: Mapping[str, str], *, mask: str = "", options: bool = False) -> str:
    """Build a URL that is safe to show. The password becomes `mask`, and non-secret options are kept if `options`."""
    rest = dict(parameters)
    user, database = quote(rest.pop("user", ""), safe=""), quote(rest.pop("dbname", ""))
    if user:
        user += f":{mask}@" if mask and "password" in rest else "@"
    servers = ",".join(
        (f"[{host}]" if ":" in host else quote(host, safe="")) + (f":{port}" if port else "")
        for host, port in _servers(rest.pop("host", ""), rest.pop("port", ""))
    )
    query = urlencode(sorted(pair for pair in rest.items() if options and pair[0] not in _SECRET), quote_via=quote)
    return f"{SCHEME}{user}{servers}/{database}{'?' if query else ''}{query}"


def _servers(hosts: str, ports: str) -> Iterator[tuple[str, str]]:
    return zip_longest(hosts.split(","), ports.split(","), fillvalue="" if "," in ports else ports)


def _spelled_for_libpq(url: str) -> str:
    """Rewrite the URL forms that only SQLAlchemy accepts for libpq: unescaped characters, and `?host=a:1&host=b:2`."""
    credentials, address, query = _PARTS.findall(url.removeprefix(SCHEME))[0]
    options, servers = {}, []
    for keyword, _, value in (pair.partition("=") for pair in query.split("&")):
        value = unquote(value.replace("+", " ") if keyword == "options" else value)
        if keyword == "host" and value:
            server = re.fullmatch(r"([\w.-]+):(\d+)", value)
            servers.append((server[1], server[2]) if server else (value, ""))
        elif value:
            options[unquote(keyword)] = value
    if servers:
        hosts, ports = zip(*servers, strict=True)
        options["host"] = ",".join(hosts)
        if any(ports):
            options["port"] = ",".join(ports)
    before_query = f"{quote(credentials, safe='%:')}@{quote(address, safe='%:/,[]')}"
    return f"{SCHEME}{_LONE_PERCENT.sub('%25', before_query)}?{urlencode(options, quote_via=quote)}"


def _is_accepted(option: str) -> bool:
    try:
        conninfo_to_dict(f"{SCHEME}?{option}")
    except (psycopg.ProgrammingError, UnicodeError):
        return False
    return True


def _fault(url: str) -> str:
    """Explain why libpq refused the URL, by trying each of its query options separately."""
    _, _, query = _PARTS.findall(url.removeprefix(SCHEME))[0]
    for option, keyword in re.findall(r"(?:^|&)((\w+)=[^&]+)", query, re.ASCII):
        if not (_is_accepted(f"{keyword}=1") or _is_accepted(option)):
            advice = f"write {OWN_SCHEMA}NAME, or leave it out" if "schema" in keyword.lower() else "leave it out"
            return f"has the option {keyword}, which PostgreSQL's libpq does not know; {advice}."
    return "is malformed; check its options, and percent-encode / ? # @ in a password."
