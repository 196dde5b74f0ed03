"""Who may come in, and the log of what they did."""
