"""Adds entries to the catalogue of event types."""

from webhooks_admin.event_types import catalogue


def save_event_type(tx, name, description="", example=None, schema=None):
    return catalogue.put_event_type(tx, catalogue.check_event_type(tx.settings, name, description, example, schema))
