"""The connection to the mail server."""

import pytest
import trustme

from tests.support.mail import OPS
from tests.support.network.mail_server import PASSWORD, SENDER, MailServer
from tests.support.network.receiver import tls_context
from tests.support.store import settings_with
from webhooks_admin.mail import smtp
from webhooks_admin.mail.smtp import ServerProblem, Smtp

MESSAGE = b"Subject: Hello\r\n\r\n.\r\nHello.\r\n"

both_kinds_of_tls = pytest.mark.parametrize("implicit", [False, True], ids=["starttls", "smtps"])


@pytest.fixture
def client(ca_bundle):
    return lambda url: Smtp(settings_with(smtp_url=url, mail_from=SENDER, ca_bundle=ca_bundle))


@pytest.fixture
def elsewhere(monkeypatch):
    """Tests connect only to loopback, so this makes the test's server count as one on another machine."""
    monkeypatch.setattr(smtp._Client, "is_on_loopback", lambda self: False)


@both_kinds_of_tls
def test_a_mail_goes_encrypted_and_after_a_login(client, authority, implicit):
    with MailServer(tls_context(authority), implicit=implicit, login=True) as server:
        client(server.url).check()
        assert server.named == []
        assert client(server.url).send(MESSAGE, [OPS]) == {}
    assert server.mails == [([OPS], MESSAGE, True, True)]


@both_kinds_of_tls
@pytest.mark.parametrize("wrong", ["authority", "name"])
def test_no_password_goes_to_a_server_with_a_wrong_certificate(client, authority, implicit, wrong):
    tls = tls_context(trustme.CA()) if wrong == "authority" else tls_context(authority, "other.test")
    with MailServer(tls, implicit=implicit, login=True) as server, pytest.raises(ServerProblem, match="not trusted"):
        client(server.url).send(MESSAGE, [OPS])
    assert server.named == []


def test_a_local_relay_without_a_login_may_have_any_certificate_but_another_machines_may_not(client, request):
    with MailServer(tls_context(trustme.CA())) as server:
        assert client(server.url).send(MESSAGE, [OPS]) == {}
        request.getfixturevalue("elsewhere")
        with pytest.raises(ServerProblem, match="not trusted"):
            client(server.url).send(MESSAGE, [OPS])
    assert [mail.encrypted for mail in server.mails] == [True]


def test_nothing_goes_unencrypted_to_another_machine(client, server, elsewhere):
    with pytest.raises(ServerProblem, match="does not offer STARTTLS"):
        client(server.url).send(MESSAGE, [OPS])
    assert server.named == []


def test_a_refused_or_missing_login_is_named_without_the_password(client, authority):
    with MailServer(tls_context(authority), login=True) as server:
        with pytest.raises(ServerProblem, match=r"refused the login: 535 5\.7\.8 \*\*\* is not the password$"):
            client(server.url.replace(PASSWORD, "mistyped")).check()
        with pytest.raises(ServerProblem, match=f"refused the sender {SENDER}: 530 5.7.0 Authentication required"):
            client(f"smtp://127.0.0.1:{server.port}").check()


def test_a_server_without_a_login_or_without_tls_is_named(client, server):
    with pytest.raises(ServerProblem, match="offers no login"):
        client(server.url.replace("//", "//user:password@")).check()
    with pytest.raises(ServerProblem, match=r"failed at TLS .* Port 587 usually needs smtp://"):
        client(server.url.replace("smtp:", "smtps:")).check()
