"""A process that takes `ca_bundle` from the installation trusts exactly what the file's own process trusts."""

import socket
import ssl
import subprocess

import pytest
import trustme

from tests.support.fixtures import or_skip
from tests.support.network.receiver import Receiver, tls_context
from tests.support.servers import find_program
from tests.support.store import settings_with
from webhooks_admin.sending.transport.tls import Contexts
from webhooks_admin.settings.sharing import adopt, offer_of
from webhooks_admin.web.console.single_sign_on.provider import Provider


def is_trusted(context, receiver):
    with socket.create_connection((receiver.host, receiver.port)) as connection:
        try:
            context.wrap_socket(connection, server_hostname="localhost").close()
        except ssl.SSLCertVerificationError:
            return False
    return True


@pytest.mark.parametrize(
    ("marks", "expected"),
    [
        ("", True),
        ("-addtrust serverAuth", True),
        ("-addreject serverAuth", False),
        ("-addtrust emailProtection", False),
    ],
)
def test_an_authoritys_marks_count_in_every_process(tmp_path, marks, expected):
    authority, other, file = trustme.CA(), trustme.CA(), tmp_path / "bundle.pem"
    openssl = or_skip(lambda: find_program("openssl", "openssl"))
    marked = subprocess.check_output([openssl, "x509", *marks.split()], input=authority.cert_pem.bytes())
    assert (b"TRUSTED CERTIFICATE" in marked) == bool(marks)
    file.write_bytes(b"# A comment\n" + other.cert_pem.bytes() + other.private_key_pem.bytes() + marked)
    own = settings_with(ca_bundle=file)
    adopted = adopt(settings_with(), offer_of(own))

    with Receiver(tls=tls_context(authority)) as receiver:
        for settings in (own, adopted):
            sending = Contexts(settings)
            contexts = sending._with_every_root(), sending._with_roots_on_demand(), Provider(settings)._ssl_context
            assert [is_trusted(context, receiver) for context in contexts] == [expected] * 3
    assert adopted.adopted_authorities.encode() == other.cert_pem.bytes() + marked
