import pytest

from tests.support.mail import GONE, OPS, MailEngine
from tests.support.network.mail_server import PASSWORD, SENDER, MailServer
from tests.support.network.receiver import tls_context

pytestmark = pytest.mark.parametrize("backend", ["sqlite"])


def mail_lines(result):
    lines = [line.split(maxsplit=2) for line in result.stdout.splitlines()]
    return [(level, text) for level, subject, text in lines if subject == "mail"]


def test_doctor_logs_in_without_sending_and_names_refused_addresses(cli, make_store, authority, ca_bundle):
    with MailServer(tls_context(authority), login=True) as server:
        settings = {**server.settings(), "ca_bundle": ca_bundle}
        engine = MailEngine(make_store(**settings), server)
        engine.add_customer()
        engine.answer(GONE)
        server.refusals[OPS] = "550 No such user"
        engine.round(minutes=60)  # However slow this machine is, the worker's heartbeat stays fresh.
        result = cli("doctor", **settings)
    (ok, accepted), (warning, refused) = mail_lines(result)
    assert (ok, accepted) == ("ok", f"The mail server 127.0.0.1:{server.port} takes mail from {SENDER}.")
    assert (warning, refused.startswith(f"The mail to {OPS} of acme failed")) == ("warning", True)
    assert refused.endswith("550 No such user")
    assert server.named == [OPS]
    assert PASSWORD not in result.output


def test_doctor_reports_a_server_that_is_down_and_mails_that_wait(cli, dead_port):
    result = cli("doctor", status=1, smtp_url=f"smtp://user:mark1@127.0.0.1:{dead_port}", mail_from=SENDER)
    assert mail_lines(result) == [
        ("problem", f"The mail server 127.0.0.1:{dead_port} cannot be reached: Connection refused."),
        ("warning", "Mails wait while the console's overview suspects a problem in this service."),
    ]
    assert "mark1" not in result.output


def test_doctor_reports_a_missing_mail_from(cli, dead_port):
    [(level, text)] = mail_lines(cli("doctor", status=1, smtp_url=f"smtp://127.0.0.1:{dead_port}"))
    assert (level, "needs mail_from" in text) == ("problem", True)
