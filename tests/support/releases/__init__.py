"""Databases as other releases of the service write them."""
