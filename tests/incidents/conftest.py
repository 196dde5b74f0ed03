import pytest

from tests.incidents.incident_engine import IncidentEngine


@pytest.fixture
def make_engine(make_store):
    def make(**settings):
        engine = IncidentEngine(make_store(**settings))
        engine.chunk = 3
        return engine

    return make


@pytest.fixture
def engine(make_engine):
    return make_engine()
