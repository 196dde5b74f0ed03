import pytest

from tests.support.mail import ONE_ATTEMPT, MailEngine
from tests.support.network.mail_server import MailServer


@pytest.fixture
def server():
    with MailServer() as running:
        yield running


@pytest.fixture
def make_engine(make_store, server):
    return lambda **settings: MailEngine(make_store(**ONE_ATTEMPT | server.settings() | settings), server)


@pytest.fixture
def engine(make_engine):
    return make_engine()
