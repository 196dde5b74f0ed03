"""The public names for writing a signing scheme as a plugin."""

from .schemes import CannotSign, Scheme, SignedRequest

__all__ = ["CannotSign", "Scheme", "SignedRequest"]
