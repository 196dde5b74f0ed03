"""A tenant's name, contacts and limits, which only operators and API keys without a tenant can set."""
