"""Certificates as an endpoint's `tls` takes them."""

from typing import Any

import trustme


def ca_of(authority: trustme.CA) -> str:
    return authority.cert_pem.bytes().decode()


def identity(authority: trustme.CA, name: str = "sender", **options: Any) -> dict[str, str]:
    """A client certificate whose common name is `name`, with its chain, and its key."""
    issued = authority.issue_cert("sender.test", common_name=name, **options)
    chain = b"".join(blob.bytes() for blob in issued.cert_chain_pems)
    return {"certificate": chain.decode(), "key": issued.private_key_pem.bytes().decode()}
