"""Scenarios that measure how the service copes with a great deal of stored data."""
