"""Hands mails to the server that `smtp_url` names, over one connection each."""

import smtplib
import socket
import ssl
import threading
import time
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from ipaddress import ip_address

from ..protocol.root_certificates import trusting_every_root
from ..settings import Settings
from ..values.names import one_line

TIME_LIMIT = 30.0  # seconds for one mail
INTERACTIVE_TIME_LIMIT = 10.0  # the same, while a person waits for the answer
_GRACE = 2.0  # how long a mail may still take once its worker is stopping
_LONGEST_REPLY = 300


class ServerProblem(Exception):
    """The server takes no mail at the moment, whoever it is for. The message is a sentence without any secret."""


class Smtp:
    def __init__(
        self, settings: Settings, time_limit: float = TIME_LIMIT, should_stop: Callable[[], bool] = lambda: False
    ) -> None:
        assert settings.smtp_url
        self._settings, self._server, self._sender = settings, settings.smtp_url, settings.mail_sender()
        self._time_limit, self._should_stop = time_limit, should_stop

    def check(self) -> None:
        """Do everything that comes before naming a recipient, or raise `ServerProblem`. No mail is sent."""
        with self._session():
            pass

    def send(self, message: bytes, addresses: Sequence[str]) -> dict[str, str]:
        """Send a mail, and return why it failed for each address that did not get it. Raises `ServerProblem`."""
        problems = {}
        with self._session() as client:
            try:
                for address in addresses:
                    code, reply = client.rcpt(address)
                    if code not in (250, 251):
                        problems[address] = f"The mail server refused this address: {self._quote(code, reply)}"
                if len(problems) < len(addresses) and (answer := client.data(message))[0] != 250:
                    raise smtplib.SMTPDataError(*answer)
            except OSError as error:
                return dict.fromkeys(addresses, self._explain(error, "the mail")) | problems
        return problems

    @contextmanager
    def _session(self) -> Iterator[smtplib.SMTP]:
        """Connect, turn on TLS, log in and name the sender."""
        deadline, step = time.monotonic() + self._time_limit, "the connection"
        client = _Client(self._server.host, self._sender.domain, self._time_limit)
        with closing(client), _cut_off(client, deadline, self._should_stop):
            try:
                client.open(self._server.port, self._verifying if self._server.implicit_tls else None)
                if not self._server.implicit_tls:
                    step = "STARTTLS"
                    self._start_tls(client)
                if self._server.user:
                    step = "the login"
                    client.login(self._server.user, self._server.password)
                step = f"the sender {self._sender.address}"
                if (answer := client.mail(self._sender.address))[0] != 250:
                    raise smtplib.SMTPResponseException(*answer)
            except (OSError, ValueError) as error:  # A login whose challenge is not base64 raises `ValueError`.
                late = time.monotonic() >= deadline
                raise ServerProblem(self._explain(TimeoutError() if late else error, step)) from None
            yield client
            with suppress(OSError):
                client.quit()

    def _start_tls(self, client: "_Client") -> None:
        is_local = client.is_on_loopback()
        if client.has_extn("starttls"):
            # A relay on this machine usually has a self-signed certificate, and might as well have none.
            client.starttls(context=_unverifying() if is_local and not self._server.user else self._verifying)
            client.ehlo_or_helo_if_needed()
        elif not is_local:
            raise ServerProblem(
                f"The mail server {self._server} does not offer STARTTLS, so nothing was sent. "
                "Use its port for TLS: usually 587 with smtp://, or 465 with smtps://."
            )

    @cached_property
    def _verifying(self) -> ssl.SSLContext:
        return trusting_every_root(self._settings.ca_bundle, self._settings.adopted_authorities)

    def _explain(self, error: Exception, step: str) -> str:
        match error:
            case smtplib.SMTPResponseException():
                cause = f"refused {step}: {self._quote(error.smtp_code, error.smtp_error)}"
            case smtplib.SMTPNotSupportedError():
                cause = "offers no login. Remove the user and the password from smtp_url, or use another port."
            case ssl.SSLCertVerificationError():
                cause = f"has a certificate that is not trusted ({error.verify_message}). Check its name and ca_bundle."
            case ssl.SSLError():
                cause = f"failed at TLS ({error.reason}). Port 587 usually needs smtp://, and port 465 smtps://."
            case _ if isinstance(error, TimeoutError) or isinstance(error.__context__, TimeoutError):
                hint = " Port 465 needs smtps://." if self._server.port == 465 and not self._server.implicit_tls else ""
                cause = f"did not answer within {self._time_limit:g} s.{hint}"
            case OSError(strerror=str(reason)):
                cause = f"cannot be reached: {reason}."
            case _:
                cause = f"broke off during {step}: {self._harmless(str(error)).rstrip('.')}."
        return f"The mail server {self._server} {cause}"

    def _quote(self, code: int, reply: bytes | str) -> str:
        return f"{code} {self._harmless(reply if isinstance(reply, str) else reply.decode(errors='replace'))}"

    def _harmless(self, text: str) -> str:
        """Return a server's words as one short line, without the password, which a server may repeat in any form."""
        if password := self._server.password:
            logins = (f"\0{self._server.user}\0{password}", password)
            for secret in (*(b64encode(login.encode()).decode() for login in logins), password):
                text = text.replace(secret, "***")
        return one_line(text)[:_LONGEST_REPLY]


class _Client(smtplib.SMTP):
    """Unlike smtplib's own classes, this exists before it connects, so that a slow greeting can be cut off too."""

    def __init__(self, host: str, own_name: str, timeout: float) -> None:
        super().__init__(local_hostname=own_name, timeout=timeout)
        self._host = host  # `starttls` checks the certificate against this name.

    def open(self, port: int, tls: ssl.SSLContext | None) -> None:
        self.sock = socket.create_connection((self._host, port), self.timeout)
        if tls:
            self.sock = tls.wrap_socket(self.sock, server_hostname=self._host)
        if (greeting := self.getreply())[0] != 220:
            raise smtplib.SMTPConnectError(*greeting)
        self.ehlo_or_helo_if_needed()

    def is_on_loopback(self) -> bool:
        return self.sock is not None and ip_address(self.sock.getpeername()[0]).is_loopback


@contextmanager
def _cut_off(client: smtplib.SMTP, deadline: float, should_stop: Callable[[], bool]) -> Iterator[None]:
    """Shut the connection down at the deadline. A socket's timeout never ends a server that sends a byte at a time."""
    done = threading.Event()

    def watch(deadline: float) -> None:
        while not done.wait(0.1):
            if should_stop():
                deadline = min(deadline, time.monotonic() + _GRACE)
            if time.monotonic() >= deadline and (connection := client.sock):
                with suppress(OSError):  # `SSLSocket.shutdown` would turn TLS off under the thread that uses it.
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)

    threading.Thread(target=watch, args=(deadline,), name="mail-deadline", daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _unverifying() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
