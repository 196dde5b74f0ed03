"""Endpoints and their tenants: editing, turning off and on, and listing."""
