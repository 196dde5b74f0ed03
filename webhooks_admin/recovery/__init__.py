"""Sends deliveries again: one at a time, in bulk for one endpoint, or for every endpoint that an outage affected."""
