"""The catalogue of event types, and the JSON Schemas that their payloads are checked against."""
