"""Counts each tenant's messages, payload bytes and attempts by UTC day.

The transaction that stores messages or attempts also inserts a usage entry for them (`counting`), so a crash cannot
part the two. It does not update a counter, because all publishes of a tenant would then queue for that row's lock. One
entry covers all of a transaction's tenants (`entries`), so a batch for a thousand tenants inserts only one row.
Every minute a worker folds the entries into one row for each tenant and day (`folding`). A reader adds up both tables
(`reading`), so its figures are exact whether or not that has happened yet.
"""
