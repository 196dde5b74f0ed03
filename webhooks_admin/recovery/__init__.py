"""Sending again what did not arrive."""
