"""The format of a usage entry, and how SQL reads it."""

from sqlalchemy import true

from ..db.models import UsageEntry
from ..db.sql import Query, Record, Rows


class Share(Record):
    """One tenant's part of an entry. `UsageEntry.shares` is a JSON list of these."""

    tenant: str
    messages: int = 0
    payload_bytes: int = 0
    attempts: int = 0


SHARES = Rows("shares", Share, stored_in=UsageEntry.shares)


def for_each_share(query: Query, tenant: str | None) -> Query:
    """Return the query with a row for each share of each entry, or only for the shares of `tenant`."""
    query = query.select_from(UsageEntry).join(SHARES.table, true())
    if tenant is None:
        return query
    # The first condition saves parsing the entries of other tenants.
    return query.where(UsageEntry.shares.contains(f'"{tenant}"', autoescape=True), SHARES["tenant"] == tenant)
