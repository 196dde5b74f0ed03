"""Real SMTP servers on loopback: one that keeps what it is sent, and one that never finishes its greeting."""

import contextlib
import email
import email.policy
import socket
import ssl
import threading
from collections.abc import Iterator
from email.message import EmailMessage
from typing import NamedTuple, Self

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.support.processes import free_port

USER, PASSWORD = "hooks@shop.example", "p/ss#w@rd?mark5151"
SENDER = "hooks@shop.example"


class Received(NamedTuple):
    recipients: list[str]
    raw: bytes
    encrypted: bool
    logged_in: bool

    @property
    def message(self) -> EmailMessage:
        return email.message_from_bytes(self.raw, policy=email.policy.default)

    @property
    def subject(self) -> str:
        return str(self.message["Subject"])

    @property
    def text(self) -> str:
        return self.message.get_body(("plain",)).get_content().replace("\r\n", "\n")

    @property
    def html(self) -> str:
        return self.message.get_body(("html",)).get_content()


class MailServer:
    """Use it in a `with` block. With `tls` it demands STARTTLS, or speaks only TLS if `implicit`.

    `refusals` maps an address to the reply that naming it gets, and `late_refusals` to the reply that a whole mail to
    it gets. `on_mail` is called before each mail is accepted.
    """

    def __init__(self, tls: ssl.SSLContext | None = None, *, implicit: bool = False, login: bool = False) -> None:
        self.port = free_port()
        self.url = f"smtp{'s' * implicit}://{f'{USER}:{PASSWORD}@' * login}127.0.0.1:{self.port}"
        self.mails: list[Received] = []
        self.refusals: dict[str, str] = {}
        self.late_refusals: dict[str, str] = {}
        self.named: list[str] = []
        self.on_mail = lambda: None
        self._options = {"ssl_context": tls} if implicit else {"tls_context": tls, "require_starttls": bool(tls)}
        # aiosmtpd counts only STARTTLS as encryption.
        self._options |= {"authenticator": self._authenticate, "auth_require_tls": not implicit}
        self._needs_login, self._controller = login, None

    def __enter__(self) -> Self:
        self._controller = Controller(
            self, "127.0.0.1", self.port, server_hostname="mail.test", ready_timeout=60, **self._options
        )
        self._controller.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._controller.stop()

    @contextlib.contextmanager
    def down(self) -> Iterator[None]:
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    def settings(self) -> dict[str, str]:
        return {"smtp_url": self.url, "mail_from": SENDER}

    def take(self) -> list[Received]:
        """Return the mails that have come since the last call."""
        taken, self.mails = self.mails, []
        return taken

    def _authenticate(self, server, session, envelope, mechanism, given):
        right = (given.login.decode(), given.password.decode()) == (USER, PASSWORD)
        refusal = f"535 5.7.8 {given.password.decode()} is not the password"
        return AuthResult(success=right, handled=False, message=None if right else refusal)

    async def handle_MAIL(self, server, session, envelope, address, options):
        if self._needs_login and not session.authenticated:
            return "530 5.7.0 Authentication required"
        envelope.mail_from = address
        return "250 OK"

    async def handle_RCPT(self, server, session, envelope, address, options):
        self.named.append(address)
        if address not in self.refusals:
            envelope.rcpt_tos.append(address)
        return self.refusals.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        for address in self.late_refusals.keys() & envelope.rcpt_tos:
            return self.late_refusals[address]
        self.on_mail()
        encrypted = server.transport.get_extra_info("ssl_object") is not None
        self.mails.append(Received(envelope.rcpt_tos, envelope.content, encrypted, bool(session.authenticated)))
        return "250 OK"


class HangingMailServer:
    """Use it in a `with` block. It sends a greeting that never ends, so that no socket's timeout ends the wait."""

    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._thread, self._closing = threading.Thread(target=self._serve), threading.Event()
        self.url = f"smtp://127.0.0.1:{self._listener.getsockname()[1]}"
        self.connected, self.given_up = threading.Event(), threading.Event()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()

    def _serve(self) -> None:
        with contextlib.suppress(OSError), self._listener.accept()[0] as connection:
            self.connected.set()
            while not self._closing.wait(0.02):
                connection.sendall(b"220-One moment\r\n")
        self.given_up.set()
