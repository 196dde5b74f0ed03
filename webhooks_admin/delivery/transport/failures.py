"""What the network did, in words that tell the operator what to check."""

import errno
import ssl
from enum import Enum

from ...rules.addresses import Refusal
from ...rules.outcomes import AttemptFailed, ErrorCode
from ...rules.urls import Origin

_OUR_SHORTAGE = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
_UNTRUSTED = "comes from an untrusted issuer. Check that it sends its whole chain, or add its issuer to ca_bundle."
_WRONG_NAME = "is for another name. Check the endpoint's host name against the certificate."
# By OpenSSL's X509_V_ERR numbers.
_CERTIFICATE = {
    9: "is not valid yet. Check the certificate's dates and this machine's clock.",
    10: "has expired. Its owner must renew it.",
    **dict.fromkeys((2, 18, 19, 20, 21), _UNTRUSTED),
    **dict.fromkeys((62, 64), _WRONG_NAME),
}


class Phase(Enum):
    RESOLVING = "looking up {host}. Check its DNS records and this machine's resolver."
    CONNECTING = "connecting to {host} on port {port}. Check that it is up and that no firewall drops our packets."
    SECURING = "connecting to {host}, in the TLS handshake. Check that port {port} serves https."
    WAITING = "waiting for the reply from {host}. The receiver should answer first and do its work afterwards."


def out_of_time(phase: Phase, origin: Origin, seconds: float) -> AttemptFailed:
    doing = phase.value.format(host=origin.host, port=origin.port)
    return AttemptFailed(ErrorCode.TIMEOUT, f"Timed out after {seconds:g} s while {doing}")


def is_our_shortage(error: OSError, address: str = "") -> bool:
    # On IPv4 this means that the local ports ran out; on IPv6 it is also what a host without IPv6 says.
    return error.errno in _OUR_SHORTAGE or (error.errno == errno.EADDRNOTAVAIL and ":" not in address)


def out_of_sockets() -> AttemptFailed:
    message = "This worker ran out of sockets; the receiver is not at fault. Raise its open-file limit."
    return AttemptFailed(ErrorCode.UNEXPECTED, message)


def unresolved(host: str) -> AttemptFailed:
    return AttemptFailed(
        ErrorCode.UNRESOLVED, f"The host {host} has no address. Check its spelling and its DNS records."
    )


def lookup_failed(host: str) -> AttemptFailed:
    message = f"DNS gave no answer for {host}. Check its name servers and this machine's resolver."
    return AttemptFailed(ErrorCode.UNRESOLVED, message)


def blocked(host: str, address: str, refusal: Refusal) -> AttemptFailed:
    why = {
        Refusal.PRIVATE_ADDRESS: "is not a public address. If that is intended, add it to allowed_networks.",
        Refusal.BLOCKED_NETWORK: "is in blocked_networks.",
    }[refusal]
    where = host if host == address else f"{host} leads to {address}, which"
    return AttemptFailed(ErrorCode.BLOCKED, f"The request was blocked ({refusal}): {where} {why}")


def cannot_pin(vetted: str, actual: str) -> AttemptFailed:
    message = f"A connection to {vetted} arrived at {actual}, which was not vetted, so nothing was sent."
    return AttemptFailed(ErrorCode.CANNOT_PIN, f"{message} Check the host's address and this machine's routing.")


def cannot_connect(origin: Origin, address: str, error: OSError) -> AttemptFailed:
    if isinstance(error, ConnectionRefusedError):
        what = (
            f"refused the connection on port {origin.port}. Check that the receiver is running and the port is right."
        )
    else:
        what = f"cannot be reached on port {origin.port}. Check the route and the firewalls on the way."
    where = origin.host if origin.host == address else f"{origin.host} ({address})"
    return AttemptFailed(ErrorCode.CONNECTION, f"{where} {what}")


def tls_failed(origin: Origin, error: Exception) -> AttemptFailed:
    if isinstance(error, ssl.SSLCertVerificationError):
        fault = _CERTIFICATE.get(error.verify_code, "is not valid. Inspect it with `openssl s_client`.")
        return AttemptFailed(ErrorCode.TLS, f"The certificate of {origin.host} {fault}")
    return AttemptFailed(
        ErrorCode.TLS,
        f"The TLS handshake with {origin.host} failed. Check that port {origin.port} serves https "
        "with TLS 1.2 or newer and asks for no client certificate.",
    )


def hung_up() -> AttemptFailed:
    return AttemptFailed(
        ErrorCode.CONNECTION,
        "The receiver closed the connection before it had answered. Check its logs, any proxy in front of it, "
        "and whether the port expects https or a client certificate.",
    )


def not_http() -> AttemptFailed:
    message = "The reply is not HTTP. Check the port, and whether the URL should be https or http."
    return AttemptFailed(ErrorCode.CONNECTION, message)


def endless_head() -> AttemptFailed:
    message = "The reply's headers are longer than 64 KiB. Check what the receiver, or a proxy in front of it, adds."
    return AttemptFailed(ErrorCode.CONNECTION, message)
