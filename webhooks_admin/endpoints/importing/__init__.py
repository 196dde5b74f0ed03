"""Imports endpoints from a CSV or JSON Lines file."""
