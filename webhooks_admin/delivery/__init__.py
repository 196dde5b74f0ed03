"""What workers do: claim, send, record and sweep."""
