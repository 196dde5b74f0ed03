"""Decides whether a proxy failed to open a tunnel because the receiver is unreachable or because of its own error.

Only the receiver's failures may open an endpoint's circuit breaker or disable the endpoint. The status code alone is
not enough to decide: for a receiver that is down, tinyproxy answers 500 and Squid and Envoy answer 503, while
Smokescreen uses 500 and 503 only for its own errors. So the receiver is blamed only where the proxy's reply says so.
"""

import re

# Squid names the cause of each error reply in a header.
_SQUID_ERROR = re.compile(rb"^x-squid-error:[ \t]*(\w+)", re.IGNORECASE | re.MULTILINE)
_SQUID_CANNOT_REACH = (b"ERR_CONNECT_FAIL", b"ERR_DNS_FAIL")
# Envoy gives the reason in the body. "overflow" and "local connection failure" mean that Envoy hit its own limits.
_ENVOY_CANNOT_REACH = re.compile(rb"reset reason: (remote )?connection (failure|timeout)|^DNS resolution failure")

_CHALLENGE = re.compile(rb"^proxy-authenticate:", re.IGNORECASE | re.MULTILINE)

_SOCKS_GENERAL_FAILURE = 1
SOCKS_NOT_ALLOWED = 2
# These replies mean: network unreachable, host unreachable, refused, timed out, and address family not supported.
_SOCKS_CANNOT_REACH = (3, 4, 5, 6, 8)


def http_blames_receiver(status: int, reason: bytes, head: bytes, body: bytes) -> bool:
    """Return whether a proxy's 5xx reply to CONNECT says that the receiver could not be reached.

    `head` is the reply's status line and headers, and `body` is the start of its body.
    """
    if squid_error := _SQUID_ERROR.search(head):
        # With 500 or 502, the connection that failed is the one to a parent proxy.
        return status in (503, 504) and squid_error[1] in _SQUID_CANNOT_REACH
    if reason.startswith(b"Unable to connect"):  # tinyproxy adds "to upstream proxy" if a parent proxy failed
        return reason.strip() == b"Unable to connect"
    if status == 503:
        return bool(_ENVOY_CANNOT_REACH.search(body))
    return status in (502, 504)


def http_forbids(status: int, head: bytes) -> bool:
    """Return whether a reply to CONNECT says that the proxy's rules forbid the tunnel.

    Smokescreen says so with 407. A proxy that means by 407 that it wants credentials also names a way to send them.
    """
    return status == 403 or (status == 407 and not _CHALLENGE.search(head))


def socks_blames_receiver(reply: int, *, by_name: bool) -> bool:
    """Return whether a SOCKS5 reply code says that the receiver could not be reached.

    SOCKS5 has no code for a name that does not resolve, so microsocks and others report that as a general failure.
    """
    return reply in _SOCKS_CANNOT_REACH or (by_name and reply == _SOCKS_GENERAL_FAILURE)
