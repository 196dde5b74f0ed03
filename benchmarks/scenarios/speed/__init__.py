"""Scenarios that measure the rate, the latency and the cost of ordinary work."""
