"""Checks the tenant that is typed for a new API key or portal link.

A tenant is created on first use, so without this check a typo would silently create a new tenant.
"""

from collections.abc import Iterator
from difflib import get_close_matches

from ....errors import Invalid, quoted
from ....reports import tenants
from ....tenants import registry
from ..forms import Schema, Values, nodes


class ForATenant(Schema):
    """A form that refuses an unknown tenant unless "This tenant is new" is ticked.

    A subclass must declare a `tenant` field, and insert it before `new_tenant`.
    """

    new_tenant = nodes.Checkbox(title="This tenant is new", description="It has no endpoint or message yet.")

    def refusals(self, values: Values) -> Iterator[Invalid]:
        if not (tenant := values.get("tenant")) or values.get("new_tenant"):
            return
        with self.request.store.read() as tx:
            if registry.list_tenants(tx, only=tenant).items:
                return
            alike = [
                found.tenant.id for part in (tenant[:3], tenant[-3:]) for found in tenants.find_tenants(tx, part).items
            ]
        by_lower_case = {name.lower(): name for name in alike}
        meant = "".join(
            f" Did you mean {by_lower_case[name]}?" for name in get_close_matches(tenant.lower(), by_lower_case, 1)
        )
        yield Invalid("tenant", f"there is no tenant {quoted(tenant)}.{meant} If it is new, tick the box below.")
