"""Tenants are the producer's customers. Each owns its endpoints and messages."""
