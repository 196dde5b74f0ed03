"""Accepts messages, including this service's own alerts, and creates a delivery for each endpoint that wants one."""
