"""Measures the product against its speed targets. Run `python -m benchmarks --help`."""
