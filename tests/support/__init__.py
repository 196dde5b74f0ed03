"""Real servers, receivers and installations for the tests and the benchmarks."""
