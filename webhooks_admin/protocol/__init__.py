"""The rules for talking to a receiver, as pure functions: URLs, addresses, headers, TLS, outcomes and retries."""
