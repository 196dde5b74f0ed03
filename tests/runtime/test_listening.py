import re
import socket

import pytest

from webhooks_admin.errors import Misconfigured
from webhooks_admin.runtime.listening import listen_address, open_listener, origin_of


@pytest.mark.parametrize("typed", ["127.0.0.1:0", "0", ":0", " 127.0.0.1 : 0 ", "LocalHost:0", "http://127.0.0.1:0/"])
def test_an_address_is_read_as_people_type_it(typed):
    with open_listener(typed) as listener:
        assert re.fullmatch(r"http://127\.0\.0\.1:[1-9]\d+", origin_of(listener))


@pytest.mark.parametrize("typed", ["", "localhost", "127.0.0.1:65536", "127.0.0.1:-1", "::1:80", "a:1 b:2", "a..b:0"])
def test_what_is_not_one_address_is_refused_with_an_example(typed):
    with pytest.raises(Misconfigured, match="HOST:PORT"):
        open_listener(typed)


@pytest.mark.parametrize(
    ("section", "address"),
    [
        ({}, "127.0.0.1:6543"),
        ({"listen": ""}, "127.0.0.1:6543"),
        ({"listen": '"[::1]:80"'}, "[::1]:80"),
        ({"port": "80"}, "127.0.0.1:80"),
        ({"host": "0.0.0.0", "port": "80"}, "0.0.0.0:80"),
    ],
)
def test_the_ini_file_may_say_listen_or_host_and_port(section, address):
    assert listen_address(section) == address


def test_a_client_that_connects_before_the_server_starts_gets_its_answers_without_delay():
    with (
        open_listener("0") as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as early,
    ):
        assert early.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
