"""A pull endpoint of a real installation, as its producer and its operator see it."""

import uuid

from tests.support.waiting import wait_for
from webhooks_admin_client import AsyncConsumer, Consumer

LOCAL = {"verify": False, "trust_env": False}  # Loading the root certificates is slow.


class PullEndpoint:
    """Each one belongs to a tenant of its own."""

    def __init__(self, installation, **fields):
        self.installation, self.api, self.tenant = installation, installation.api, f"tenant-{uuid.uuid4().hex}"
        created = self.api.call("POST", f"/tenants/{self.tenant}/endpoints", {"kind": "pull", **fields})
        self.token, self.secret = created["pull_token"], created["secret"]
        self.path = f"/tenants/{self.tenant}/endpoints/{created['id']}"
        self.forwarders = []

    def publish(self, count=1, keys=1):
        """Publish the payloads 0, 1, 2 and so on, spread over `keys` ordering keys. Return the messages' ids."""
        common = {"tenant": self.tenant, "event_type": "invoice.paid"}
        messages = [common | {"payload": number, "ordering_key": f"key-{number % keys}"} for number in range(count)]
        return [message["id"] for message in self.api.call("POST", "/messages/batch", {"messages": messages})["data"]]

    def deliveries(self, **filters):
        return self.api.deliveries(self.tenant, **filters)[::-1]

    def attempts(self):
        """Return the status code and the excerpt of each attempt of each delivery, oldest first."""
        return [
            [
                (each["status_code"], each["response_excerpt"] or "")
                for each in self.api.attempts(row["id"], self.tenant)
            ]
            for row in self.deliveries()
        ]

    def statuses(self):
        return [[status for status, _ in attempts] for attempts in self.attempts()]

    def wait_until(self, status, count=1):
        wait_for(lambda: len(self.deliveries(status=status)) >= count, f"{count} deliveries to be {status}", every=0.1)

    def consumer(self, **options):
        return Consumer(self.installation.url, self.token, **LOCAL | options)

    def async_consumer(self, **options):
        return AsyncConsumer(self.installation.url, self.token, **LOCAL | options)

    def forward(self, to, *flags, **variables):
        variables = {"FORWARD_URL": self.installation.url, "FORWARD_TOKEN": self.token, "no_proxy": "*", **variables}
        self.forwarders.append(self.installation.spawn("webhooks-forward", "--to", to, *flags, env=variables))
        return self.forwarders[-1]
