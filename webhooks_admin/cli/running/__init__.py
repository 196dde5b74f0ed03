"""The commands that start the service, check it and run its periodic tasks by hand."""
