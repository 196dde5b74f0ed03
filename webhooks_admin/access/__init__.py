"""Authentication and the audit log: API keys, operators and their sessions, and customers' portal links."""
