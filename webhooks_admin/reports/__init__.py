"""Read-only queries for the console, the API and the metrics: history, charts, and why a delivery is waiting."""
