import pytest

from tests.support.engine import Engine


@pytest.fixture
def engine(make_store):
    engine = Engine(make_store(disable_after=0, breaker_after=0))
    engine.chunk = 3
    return engine


@pytest.fixture
def endpoint_id(engine):
    return engine.add_endpoint()
