import pytest

from tests.support.store import settings_with
from webhooks_admin.errors import Misconfigured
from webhooks_admin.settings import load_settings
from webhooks_admin.settings.mail import Mailbox, MailServer
from webhooks_admin.settings.profiles import profile_of
from webhooks_admin.settings.worker_command import worker_command


def with_mail(**values):
    return settings_with(**{"smtp_url": "smtp://mail.example", "mail_from": "hooks@shop.example", **values})


@pytest.mark.parametrize(
    ("typed", "server"),
    [
        ("smtp://mail.example", ("mail.example", 587, False, "", "")),
        ("SMTPS://Mail.Example/", ("mail.example", 465, True, "", "")),
        ("smtp://[::1]:25", ("::1", 25, False, "", "")),
        ("smtp://a%40b.example:c%2Fd%25@mail.example:2525", ("mail.example", 2525, False, "a@b.example", "c/d%")),
        ("smtp://a@b.example:c/d+e?f#g@h:i@mail.example", ("mail.example", 587, False, "a@b.example", "c/d+e?f#g@h:i")),
    ],
)
def test_smtp_url_is_read_with_or_without_percent_encoding(typed, server):
    assert with_mail(smtp_url=typed).smtp_url == MailServer(*server)


@pytest.mark.parametrize(
    "typed",
    [
        *("user:mark1@mail.example", "http://user:mark1@mail.example", "smtp://user:mark1", "smtp://user:mark1@"),
        *("smtp://mark1@mail.example", "smtp://user:mark1é@mail.example", "smtp://user:mark1%0A@mail.example"),
        *(
            "smtp://user:mark1@mail.example:0",
            "smtp://user:mark1@mail.example?tls=1",
            "smtp://user:mark1@mail..example",
        ),
    ],
)
def test_a_wrong_smtp_url_is_refused_without_being_quoted(typed):
    with pytest.raises(Misconfigured, match="smtp_url") as refusal:
        with_mail(smtp_url=typed)
    assert "mark1" not in str(refusal.value)


def test_the_password_is_in_no_description_of_the_settings():
    environ = {"WEBHOOKS_SMTP_URL": "smtp://user:mark1@mail.example", "WEBHOOKS_MAIL_FROM": "hooks@shop.example"}
    settings = load_settings(environ=environ)
    shown = (settings, settings.smtp_url, str(settings.smtp_url), profile_of(settings))
    assert "mark1" not in repr(shown) + worker_command(settings, None, environ)


@pytest.mark.parametrize(
    ("typed", "name"),
    [("hooks@Shop.example", ""), ("Shop <hooks@shop.example>", "Shop"), ('"A, B"<hooks@shop.example>', "A, B")],
)
def test_mail_from_may_have_a_name(typed, name):
    assert with_mail(mail_from=typed).mail_from == Mailbox(name, "hooks@shop.example")


@pytest.mark.parametrize(
    ("name", "typed"),
    [
        ("mail_from", "Shop"),
        ("mail_from", "Shop\nBcc: x@other.example <hooks@shop.example>"),
        ("mail_from", "a@shop.example, b@shop.example"),
        ("mail_link", "shop.example/{tenant}"),
        ("mail_link", "javascript://shop.example"),
        ("mail_link", "https://shop.example/{tenant_id}"),
        ("mail_link", "https://shop.example/\n{tenant}"),
        ("mail_after", "0"),
    ],
)
def test_a_wrong_setting_is_named(name, typed):
    with pytest.raises(Misconfigured, match=name):
        with_mail(**{name: typed})
