"""Accepting messages and fanning them out to endpoints, our own alerts among them."""
