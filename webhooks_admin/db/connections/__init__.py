"""Database connections: their deadlines, PostgreSQL's pipeline mode and SQLite's write lock."""
