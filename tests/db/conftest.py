import pytest

from tests.support.store import settings_with


@pytest.fixture
def empty_url(request, backend, tmp_path):
    """Of a database that was never migrated."""
    if backend == "sqlite":
        return settings_with(data_dir=tmp_path).database
    return request.getfixturevalue("postgres").new_database()
