"""What the author of a signing scheme imports."""

from .schemes import CannotSign, Scheme, SignedRequest

__all__ = ["CannotSign", "Scheme", "SignedRequest"]
