"""The API's routes, with one module for each resource."""
