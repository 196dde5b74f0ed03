"""Serves the consumers of pull endpoints, in the web process, with the same claiming and recording as a worker uses.

- `leasing` claims deliveries for a pull, and `handover` turns those claims into signed bodies.
- `reporting` records the results that a consumer reports.
- `waiting` lets a pull sleep until something is due.
"""
