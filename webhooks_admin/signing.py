"""What the author of a signing scheme imports."""

from .rules.signing import CannotSign, Scheme, SignedRequest

__all__ = ["CannotSign", "Scheme", "SignedRequest"]
