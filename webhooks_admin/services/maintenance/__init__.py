"""Looking after the database: pruning, moving and rekeying."""
