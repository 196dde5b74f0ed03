import pytest

from tests.support.pulling import PullingEngine


@pytest.fixture
def make_engine(make_store):
    return lambda **settings: PullingEngine(make_store(retry_jitter=0, **settings))


@pytest.fixture
def engine(make_engine):
    return make_engine()
