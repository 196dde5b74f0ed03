"""Low-level database connections: statement deadlines, PostgreSQL's pipeline mode and SQLite's write lock."""
