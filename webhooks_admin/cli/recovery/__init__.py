"""The commands that send deliveries again."""
