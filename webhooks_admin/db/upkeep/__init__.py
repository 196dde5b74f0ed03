"""Work on a database as a whole: checking its schema, migrating, backing up and copying it."""
