"""The tools that cause faults, make traffic and check the outcome."""
