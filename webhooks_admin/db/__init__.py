"""The database: its tables, its transactions and the encryption of what is secret in it."""
