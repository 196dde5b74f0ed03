"""One module per scenario, each with `run(lab) -> Findings`."""
