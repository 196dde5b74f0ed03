"""The benchmarks' producers, receiver and payloads."""
