"""What the upgrade makes of the endpoints that an earlier release stored."""

from contextlib import closing

from sqlalchemy import select

from tests.support.releases import first_release as old
from tests.support.store import migrated, settings_with
from webhooks_admin.db.models import Endpoint
from webhooks_admin.db.store import Store
from webhooks_admin.protocol.urls import parse_url


def test_they_get_their_origins_and_their_stops_count_as_the_customers(empty_url, tmp_path):
    settings = settings_with(data_dir=tmp_path, database_url=empty_url, secret_key=old.SECRET_KEY)
    old.make_database(settings.database)
    with closing(Store(migrated(settings))) as store, store.read() as tx:
        endpoints = tx.session.scalars(select(Endpoint)).all()
    assert any(endpoint.paused or not endpoint.enabled for endpoint in endpoints)
    for endpoint in endpoints:
        origin = parse_url(endpoint.url).origin
        assert endpoint.origin == f"{origin.scheme}://{origin.authority}"
        assert (endpoint.paused_by_operator, endpoint.disabled_by_operator) == (False, False)
