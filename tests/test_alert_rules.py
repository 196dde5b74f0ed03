import re

from tests.support.installation import CHECKOUT
from webhooks_admin.protocol.outcomes import SENDING_SIDE_ERRORS


def test_every_failure_that_is_our_own_raises_a_prometheus_alert():
    """These count against no endpoint, so no other alert need ever tell of them."""
    rules = (CHECKOUT / "deploy/alerts.yml").read_text()
    (outcomes,) = re.findall(r'alert: WebhooksOwnFaults\n.*outcome=~"(.*?)"', rules)
    assert set(outcomes.split("|")) == SENDING_SIDE_ERRORS
