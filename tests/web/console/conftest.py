import pytest

from tests.support.web.console import Site


@pytest.fixture
def backend():
    """Use SQLite by default. A test whose queries matter is parametrised to run on both databases."""
    return "sqlite"


@pytest.fixture
def make_site(make_web_app):
    return lambda **settings: Site(make_web_app(**settings))


@pytest.fixture
def site(make_site):
    return make_site()


@pytest.fixture
def engine(site):
    return site.engine


@pytest.fixture
def admin(site):
    return site.operator()
