"""A program that consumes a pull endpoint with the client's iterator, and tells the receiver of each delivery.

python consumer.py SERVICE_URL PULL_TOKEN LEASE RECEIVER_URL
"""

import sys

import httpx

from webhooks_admin_client import Consumer


def main(url: str, token: str, lease: str, receiver_url: str) -> None:
    local = {"verify": False, "trust_env": False}
    with Consumer(url, token, lease=int(lease), **local) as consumer, httpx.Client(timeout=None, **local) as receiver:
        for delivery in consumer.listen():
            response = receiver.post(receiver_url, headers=delivery.headers, content=delivery.body)
            delivery.set_result(response.status_code)


if __name__ == "__main__":
    main(*sys.argv[1:])
