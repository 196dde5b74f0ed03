"""Renders a mail's subject, text and HTML from templates, and puts them together as a message."""

from collections.abc import Iterable
from datetime import datetime
from email import policy
from email.header import Header
from email.message import EmailMessage
from email.utils import format_datetime, formataddr, make_msgid
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from ..presentation import quantities
from ..presentation.colours import LIGHT, shades
from ..resources import folder
from ..settings import Settings
from ..settings.mail import TENANT_FIELD
from ..settings.values import IMAGE_TYPES
from ..values.names import one_line
from .content import MOST_COUNTED, Content

_DEFAULT_ACCENT = "#4f46e5"  # as in console.css
_LOGO_TYPES = ("image/png", "image/jpeg", "image/gif")  # Many mail programs show neither SVG nor WebP.
_POLICY = policy.SMTP.clone(cte_type="7bit", refold_source="none")


class TemplateFailed(Exception):
    """A template, probably one that an included module replaced, could not be rendered."""


class Composer:
    """`registry` is the Pyramid registry in which included modules may have added Jinja search paths."""

    def __init__(self, settings: Settings, registry: Any = None) -> None:
        self._settings, self._sender = settings, settings.mail_sender()
        # The last folder lets a custom template extend the built-in one of the same name as `mail/NAME`.
        folders: list[str | Path] = [*_custom_folders(registry), folder("templates") / "mail", folder("templates")]
        self._text = jinja2.Environment(
            loader=jinja2.FileSystemLoader(folders),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        filters = (quantities.number, quantities.counted, quantities.duration, quantities.utc)
        self._text.filters.update({function.__name__: function for function in filters})
        self._html = self._text.overlay(autoescape=True)
        self._logo_type = IMAGE_TYPES[settings.logo.suffix.lower()] if settings.logo else ""

    def compose(self, content: Content, addresses: Iterable[str], now: datetime) -> bytes:
        """Return the message as it is sent, or raise `TemplateFailed`."""
        settings, domain = self._settings, self._sender.domain
        logo = self._logo()
        values = vars(content) | {
            "app_name": one_line(settings.app_name),
            "link": (settings.mail_link or "").replace(TENANT_FIELD, quote(content.tenant, safe="")),
            "logo": logo and f"cid:logo@{domain}",
            "colours": shades(settings.accent_color or _DEFAULT_ACCENT, LIGHT),
            "mail_after": settings.mail_after,
            "MOST_COUNTED": MOST_COUNTED,
        }
        message = EmailMessage(_POLICY)
        # These two are stored raw. An assigned header is parsed, which would decode any `=?utf-8?…?=` in a user's text,
        # even into a line break.
        message.set_raw("Subject", _encoded(one_line(_render(self._text, "mail_subject.jinja2", values))))
        message.set_raw("From", formataddr((self._sender.name or one_line(settings.app_name), self._sender.address)))
        message.set_raw("To", ",\n ".join(addresses))
        message["Date"] = format_datetime(now)
        message["Message-ID"] = make_msgid(domain=domain)
        message["Auto-Submitted"] = "auto-generated"  # This asks for no out-of-office reply.
        message.set_content(_render(self._text, "mail_text.jinja2", values))
        message.add_alternative(html := _render(self._html, "mail_html.jinja2", values), subtype="html")
        if logo and f"cid:logo@{domain}" in html:
            html_part: Any = message.get_body(("html",))
            html_part.add_related(logo, *self._logo_type.split("/"), cid=f"<logo@{domain}>")
        return message.as_bytes()

    def _logo(self) -> bytes | None:
        """Return the logo if mail programs can show it. A mail is also worth sending if the file has gone."""
        try:
            return self._settings.logo.read_bytes() if self._settings.logo and self._logo_type in _LOGO_TYPES else None
        except OSError:
            return None


def _custom_folders(registry: Any) -> list[str]:
    if registry is None:
        return []
    from pyramid_jinja2 import IJinja2Environment  # A worker without included modules never loads Pyramid.

    pages = registry.queryUtility(IJinja2Environment, name=".jinja2")
    return list(pages.loader.searchpath) if pages else []


def _render(environment: jinja2.Environment, name: str, values: dict[str, Any]) -> str:
    try:
        return environment.get_template(name).render(values)
    except Exception as error:
        raise TemplateFailed(f"The template {name} failed ({type(error).__name__}: {one_line(str(error))}).") from error


def _encoded(subject: str) -> str:
    """Encode and fold a subject so that every mail program shows exactly this text."""
    is_plain = subject.isascii() and "=?" not in subject and len(subject) < 500
    return Header(subject, "us-ascii" if is_plain else "utf-8", header_name="Subject").encode()
