"""Whether a proxy that made no tunnel could not reach the receiver, or has trouble of its own.

The difference matters because only the receiver's failures open its breaker and disable it. The status alone does not
tell: for a receiver that is down, tinyproxy answers 500 and Squid and Envoy 503, while Smokescreen answers 500 and 503
only about itself. So the receiver is blamed where the answer says so, and any other answer is our own trouble.
"""

import re

# Squid names every error of its own in a header.
_SQUID_ERROR = re.compile(rb"^x-squid-error:[ \t]*(\w+)", re.IGNORECASE | re.MULTILINE)
_SQUID_CANNOT_REACH = (b"ERR_CONNECT_FAIL", b"ERR_DNS_FAIL")
# Envoy gives the reason in the body. "overflow" and "local connection failure" are limits of its own.
_ENVOY_CANNOT_REACH = re.compile(rb"reset reason: (remote )?connection (failure|timeout)|^DNS resolution failure")

_SOCKS_GENERAL_FAILURE = 1
SOCKS_NOT_ALLOWED = 2
# No route to the network or to the host, refused, timed out, and an address family that the proxy does not have.
_SOCKS_CANNOT_REACH = (3, 4, 5, 6, 8)


def http_blames_receiver(status: int, reason: bytes, head: bytes, body: bytes) -> bool:
    """For a 5xx answer to CONNECT. `head` is its status line and headers, and `body` the start of its body."""
    if squid_error := _SQUID_ERROR.search(head):
        # With 500 or 502, the connection that failed is the one to a parent proxy.
        return status in (503, 504) and squid_error[1] in _SQUID_CANNOT_REACH
    if reason.startswith(b"Unable to connect"):  # tinyproxy, which goes on with "to upstream proxy" for a parent
        return reason.strip() == b"Unable to connect"
    if status == 503:
        return bool(_ENVOY_CANNOT_REACH.search(body))
    return status in (502, 504)


def socks_blames_receiver(reply: int, *, by_name: bool) -> bool:
    """SOCKS5 has no reply for a name without an address, so microsocks and others call that a general failure."""
    return reply in _SOCKS_CANNOT_REACH or (by_name and reply == _SOCKS_GENERAL_FAILURE)
