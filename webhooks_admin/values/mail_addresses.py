"""Validates mail addresses, so that each is safe in a header and in an SMTP command."""

import re

import idna

from ..errors import Invalid, quoted

_MAX_ADDRESS_LENGTH = 254
_ATOM = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
# In a mail's header, `=?` begins an encoded word, which a parser could decode to a line break.
_MAILBOX = re.compile(rf"(?!.*=\?){_ATOM}(?:\.{_ATOM})*")


def clean_mail_address(text: str, field: str) -> str:
    """Return a mail address in ASCII, with its domain in lower case."""
    mailbox, _, domain = text.rpartition("@")
    if len(text) <= _MAX_ADDRESS_LENGTH and _MAILBOX.fullmatch(mailbox):
        try:
            domain = idna.encode(domain, uts46=True).decode()
        except UnicodeError:
            domain = ""
        if "." in domain and not domain.endswith("."):
            return f"{mailbox}@{domain}"
    problem = "is not a mail address. Write one address without a name or accents before the @, as in ops@example.com."
    raise Invalid(field, f"{quoted(text)} {problem}")
