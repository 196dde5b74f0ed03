"""Operations on a whole database: checking its schema, migrating it, backing it up, copying it, and its key file."""
