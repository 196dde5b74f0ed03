"""Applications in the test process, their visitors and forms, and pages in a browser."""
