"""Removes stored data: pruning by age, and erasing a payload or a whole tenant on request."""
