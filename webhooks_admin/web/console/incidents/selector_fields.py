"""The form fields that say which messages a freeze or a retraction selects."""

from ....incidents.selector import Selector
from ..forms import Schema, Values, nodes


class SelectorFields(Schema):
    tenant = nodes.Text(description="Leave blank for all tenants.")
    event_type = nodes.Text(
        title="Event type", description="One type, or a pattern such as invoice.*. Leave blank for all types."
    )
    tag = nodes.Text(description="Leave blank for all messages, with or without tags.")


def selector_of(values: Values) -> Selector:
    return Selector(values["tenant"] or None, values["event_type"] or None, values["tag"] or None)
