"""Makes the exceptions for network failures, with messages that tell the operator what to check.

Each exception is an `AttemptFailed`, and also an instance of the class that httpx's own transport would raise.
"""

import asyncio
import errno
import socket
import ssl
from typing import TypeVar

import httpx

from ...protocol.addresses import Refusal
from ...protocol.outcomes import CERTIFICATE_WITHHELD, AttemptFailed, ErrorCode
from ...protocol.urls import Origin
from .progress import Phase

T = TypeVar("T")

_LOCAL_SHORTAGE = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
_UNTRUSTED = (
    "comes from an untrusted issuer. Check that it sends its whole chain, or add its issuer to "
    "the endpoint's tls.ca or to ca_bundle."
)
_WRONG_NAME = "is for another name. Check the endpoint's host name against the certificate."
_GIVE_A_CERTIFICATE = " Give the endpoint one that it accepts."
# The keys are OpenSSL's X509_V_ERR numbers.
_CERTIFICATE = {
    9: "is not valid yet. Check the certificate's dates and this machine's clock.",
    10: "has expired. Its owner must renew it.",
    **dict.fromkeys((2, 18, 19, 20, 21), _UNTRUSTED),
    **dict.fromkeys((62, 64), _WRONG_NAME),
}
_DOING = {
    Phase.UNKNOWN: "calling {host} on port {port}. Check that it is up, and that it answers before it does its work.",
    Phase.RESOLVING: "looking up {host}. Check its DNS records and this machine's resolver.",
    Phase.CONNECTING: "connecting to {host} on port {port}. Check that it is up and no firewall drops our packets.",
    Phase.TUNNELLING: "connecting to {host} on port {port} through the proxy. Check its firewall, and that it is up.",
    Phase.SECURING: "connecting to {host}, in the TLS handshake. Check that port {port} serves https.",
    Phase.WAITING: "waiting for the reply from {host}. It should answer first and do its work afterwards.",
}


class ConnectError(AttemptFailed, httpx.ConnectError):
    pass


class Unreachable(ConnectError):
    """There is no route to the address."""


class OutOfSockets(ConnectError):
    pass


class ProxyError(AttemptFailed, httpx.ProxyError):
    pass


class ConnectTimeout(AttemptFailed, httpx.ConnectTimeout):
    pass


class ReadError(AttemptFailed, httpx.ReadError):
    pass


class ReadTimeout(AttemptFailed, httpx.ReadTimeout):
    pass


class RemoteProtocolError(AttemptFailed, httpx.RemoteProtocolError):
    pass


def explain(error: httpx.TransportError, origin: Origin) -> AttemptFailed:
    """Convert an error from any httpx transport into an `AttemptFailed` with an error code and a helpful message."""
    if isinstance(error, AttemptFailed):
        return error
    if isinstance(error, httpx.LocalProtocolError):
        raise error  # the request itself is malformed, which is a bug and not a network failure
    if isinstance(error, httpx.ProxyError):
        return AttemptFailed(ErrorCode.PROXY, "The proxy made no tunnel. Check its rules and its credentials.")
    if isinstance(error, httpx.TimeoutException):
        phase = Phase.CONNECTING if isinstance(error, httpx.ConnectTimeout) else Phase.UNKNOWN
        return AttemptFailed(ErrorCode.TIMEOUT, f"Timed out while {_doing(phase, origin)}")
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLError | socket.gaierror):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, socket.gaierror):
        return unresolved(origin.host)
    if not isinstance(error, httpx.ConnectError):
        return unanswered(origin, cause)
    return tls_failed(origin, cause) if cause else cannot_connect(origin, origin.host, error)


def out_of_time(phase: Phase, origin: Origin, seconds: float) -> AttemptFailed:
    if phase is Phase.REACHING_PROXY:
        message = f"Timed out after {seconds:g} s while connecting to the proxy. Check that it is up, and proxy_url."
        return ProxyError(ErrorCode.PROXY, message)
    kind = ReadTimeout if phase in (Phase.WAITING, Phase.UNKNOWN) else ConnectTimeout
    return kind(ErrorCode.TIMEOUT, f"Timed out after {seconds:g} s while {_doing(phase, origin)}")


def _doing(phase: Phase, origin: Origin) -> str:
    return _DOING.get(phase, _DOING[Phase.UNKNOWN]).format(host=origin.host, port=origin.port)


async def within(seconds: float, reading: asyncio.Future[T]) -> T:
    """Wait for `reading`, and raise httpx's `ReadTimeout` if that takes longer than `seconds`."""
    try:
        async with asyncio.timeout(seconds):
            return await reading
    except TimeoutError:
        raise ReadTimeout(ErrorCode.TIMEOUT, f"The receiver sent nothing for {seconds:g} s.") from None


def is_local_shortage(error: OSError, address: str = "") -> bool:
    """Return whether this machine has run out of file descriptors, memory or ports."""
    # For IPv4, EADDRNOTAVAIL means that the local ports ran out. For IPv6 it may also mean that IPv6 is turned off.
    return error.errno in _LOCAL_SHORTAGE or (error.errno == errno.EADDRNOTAVAIL and ":" not in address)


def out_of_sockets() -> AttemptFailed:
    message = "This worker ran out of sockets; the receiver is not at fault. Raise its open-file limit."
    return OutOfSockets(ErrorCode.UNEXPECTED, message)


def unresolved(host: str) -> AttemptFailed:
    return ConnectError(
        ErrorCode.UNRESOLVED, f"The host {host} has no address. Check its spelling and its DNS records."
    )


def lookup_failed(host: str) -> AttemptFailed:
    message = f"DNS gave no answer for {host}. Check its name servers and this machine's resolver."
    return ConnectError(ErrorCode.UNRESOLVED, message)


def blocked(host: str, address: str, refusal: Refusal) -> AttemptFailed:
    why = {
        Refusal.PRIVATE_ADDRESS: "is not a public address. If that is intended, add it to allowed_networks.",
        Refusal.BLOCKED_NETWORK: "is in blocked_networks.",
    }[refusal]
    where = host if host == address else f"{host} leads to {address}, which"
    return ConnectError(ErrorCode.BLOCKED, f"The request was blocked ({refusal}): {where} {why}")


def cannot_pin(checked: str, actual: str) -> AttemptFailed:
    message = (
        f"A connection to {checked} arrived at {actual}, which the address guard had not checked, so nothing was sent."
    )
    return ConnectError(ErrorCode.CANNOT_PIN, f"{message} Check the host's address and this machine's routing.")


def beyond_the_proxy(origin: Origin, address: str) -> AttemptFailed:
    what = f"cannot be reached on port {origin.port} through the proxy. Check that it is running, and its firewall."
    return ConnectError(ErrorCode.CONNECTION, f"{_where(origin, address)} {what}")


def _where(origin: Origin, address: str) -> str:
    return origin.host if origin.host == address else f"{origin.host} ({address})"


def cannot_connect(origin: Origin, address: str, error: Exception) -> AttemptFailed:
    where = _where(origin, address)
    if isinstance(error, ConnectionRefusedError):
        advice = "Check that it is running and the port is right."
        return ConnectError(ErrorCode.CONNECTION, f"{where} refused the connection on port {origin.port}. {advice}")
    advice = "Check the route and the firewalls on the way."
    return Unreachable(ErrorCode.CONNECTION, f"{where} cannot be reached on port {origin.port}. {advice}")


def tls_failed(origin: Origin, error: BaseException) -> AttemptFailed:
    if isinstance(error, ssl.SSLCertVerificationError):
        other = f"is not valid ({error.verify_message}). Inspect it with `openssl s_client`."
        fault = _CERTIFICATE.get(error.verify_code, other)
        return ConnectError(ErrorCode.TLS, f"The certificate of {origin.host} {fault}")
    return ConnectError(ErrorCode.TLS, f"The TLS handshake with {origin.host} failed. {_tls_advice(origin, error)}")


def _tls_advice(origin: Origin, error: BaseException) -> str:
    reason = getattr(error, "reason", None) or ""  # OpenSSL's documented mnemonic for the error
    if reason.endswith(("PROTOCOL_VERSION", "UNSUPPORTED_PROTOCOL")):
        return "It offers only TLS 1.1 or older; its owner must turn on TLS 1.2 or 1.3."
    if reason.endswith("UNRECOGNIZED_NAME"):
        return "It serves no site of this name. Check the host name."
    if reason.endswith(("HANDSHAKE_FAILURE", "INSUFFICIENT_SECURITY")) and not getattr(error, "cipher_agreed", False):
        return (
            "It accepts none of our ciphers, which all have forward secrecy. "
            "Its owner must turn on TLS 1.3, or ECDHE ciphers for TLS 1.2."
        )
    if reason.endswith("DH_KEY_TOO_SMALL"):
        return "Its DHE ciphers use too short a key; its owner must lengthen it, or turn on ECDHE ciphers."
    if reason.endswith(("HANDSHAKE_FAILURE", "CERTIFICATE_REQUIRED")):
        return f"It demands a client certificate.{_GIVE_A_CERTIFICATE}"
    if "ALERT" in reason and ("CERTIFICATE" in reason or reason.endswith(("UNKNOWN_CA", "ACCESS_DENIED"))):
        return (
            "It refused our client certificate. Check that certificate's dates, and that its issuer is trusted there."
        )
    return (
        f"Check that port {origin.port} serves https with TLS 1.2 or newer, "
        "and whether it wants other ciphers or a client certificate."
    )


def with_withheld_certificate(message: str, status: int | None = None) -> str:
    """Add to a failure's message that the server was not shown the client certificate, if that may be the cause."""
    if status in (400, 401, 403) or "client certificate" in message:
        return f"{message.removesuffix(_GIVE_A_CERTIFICATE)} {CERTIFICATE_WITHHELD}"
    return message


def unanswered(origin: Origin, cause: BaseException | None) -> AttemptFailed:
    """Describe a new connection that was closed before any of the reply had arrived."""
    # TLS 1.3 reports a missing client certificate only after the handshake.
    if isinstance(cause, ssl.SSLError) and "ALERT" in (getattr(cause, "reason", None) or ""):
        return tls_failed(origin, cause)
    return hung_up(cause)


def hung_up(cause: BaseException | None) -> AttemptFailed:
    return (ReadError if cause else RemoteProtocolError)(
        ErrorCode.CONNECTION,
        "The server closed the connection before it had answered. Check its logs, any proxy in front of it, "
        "and whether the port expects https or a client certificate.",
    )


def not_http() -> AttemptFailed:
    message = "The reply is not HTTP. Check the port, and whether the URL should be https or http."
    return RemoteProtocolError(ErrorCode.CONNECTION, message)


def endless_head() -> AttemptFailed:
    message = "The reply's headers are longer than 64 KiB. Check what the server, or a proxy in front of it, adds."
    return RemoteProtocolError(ErrorCode.CONNECTION, message)


def cut_short(cause: BaseException | None) -> AttemptFailed:
    message = "The receiver closed the connection in the middle of its reply."
    return (ReadError if cause else RemoteProtocolError)(ErrorCode.CONNECTION, message)


def badly_framed() -> AttemptFailed:
    return RemoteProtocolError(ErrorCode.CONNECTION, "The reply's Content-Length or its chunks are malformed.")
