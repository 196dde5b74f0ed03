"""The database layer: tables, transactions, query helpers and the encryption of stored secrets."""
