"""The installation as a whole: its running processes, moving it to PostgreSQL and changing its key."""
