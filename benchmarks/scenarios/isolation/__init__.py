"""Scenarios that measure how much one tenant or worker affects another."""
