"""A worker's loop, which claims due deliveries, has them sent and records the results."""
