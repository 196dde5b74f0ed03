"""The parts of the outbox that do not depend on an ORM.

The outbox is a table in the application's own database. The application adds a row for each event, and a relay
publishes the rows to the service. A new row has the state `waiting`. It becomes `sending` when a relay puts it in a
batch, and is deleted when the service accepts that batch. A row that the service refuses stays, as `refused`.

- `table` adds rows, and defines the queries that each ORM must provide.
- `batches` groups rows into batches in the table, and `request` sends one batch to the service.
- `relay` decides which batch to send next, and what to do with each answer.
- `command` and `script` are the command line.
"""
