"""Publishes one message inside a test's own transaction."""

from webhooks_admin.publishing.publisher import add_messages, check_message


def publish_message(tx, message):
    return add_messages(tx, [check_message(tx.store, message)])[0]
