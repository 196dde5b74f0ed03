"""Decisions as pure functions and plain values: no database, network or clock."""
